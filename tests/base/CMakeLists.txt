chaski_test(base SOURCES host_limits_test.cpp json_test.cpp mapped_file_test.cpp numbers_test.cpp
  thread_pool_test.cpp)
