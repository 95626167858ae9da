chaski_test(text SOURCES detokenizer_test.cpp)
