chaski_library(base
  SOURCES error.cpp files.cpp host_limits.cpp interruption.cpp json.cpp local_time.cpp log.cpp mapped_file.cpp module.cpp
          mapping_guard.cpp nearest.cpp pages.cpp progress.cpp thread_pool.cpp units.cpp)
target_link_libraries(chaski_base PUBLIC ${chaski_fmt} nlohmann_json::nlohmann_json Threads::Threads
                                         ${CMAKE_DL_LIBS})
