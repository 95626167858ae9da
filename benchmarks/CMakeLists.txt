add_executable(product_benchmark products.cpp)
target_link_libraries(product_benchmark PRIVATE chaski_backend)

add_executable(verify_benchmark verifying.cpp)
target_link_libraries(verify_benchmark PRIVATE chaski_engine)

add_executable(barrier_benchmark barriers.cpp)
target_link_libraries(barrier_benchmark PRIVATE chaski_engine)

add_executable(mask_benchmark masks.cpp)
target_link_libraries(mask_benchmark PRIVATE chaski_checkpoint chaski_grammar)

# Beside the module that it opens.
add_executable(cuda_product_benchmark cuda_products.cpp)
target_link_libraries(cuda_product_benchmark PRIVATE chaski_backend chaski_model)
set_target_properties(cuda_product_benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(NOT CMAKE_CROSSCOMPILING)
  add_library(count_instructions MODULE count_instructions.cpp)
endif()
