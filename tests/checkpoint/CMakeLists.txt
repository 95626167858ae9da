add_library(checkpoint_writers STATIC ../support/checkpoint_writers.cpp)
target_include_directories(checkpoint_writers PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(checkpoint_writers PUBLIC chaski_checkpoint)

chaski_test(checkpoint LINKS checkpoint_writers)
