chaski_test(parallel SOURCES courier_test.cpp packing_test.cpp shared_group_test.cpp summer_test.cpp)
