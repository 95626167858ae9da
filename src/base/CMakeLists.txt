chaski_library(base)
target_link_libraries(chaski_base PUBLIC ${chaski_fmt} nlohmann_json::nlohmann_json Threads::Threads
                                         ${CMAKE_DL_LIBS})
