chaski_test(text SOURCES chat_test.cpp detokenizer_test.cpp grammar_test.cpp)
target_sources(text_test PRIVATE matcher_test.cpp)
