chaski_test(grammar)

if(NOT CMAKE_CROSSCOMPILING AND NOT CHASKI_SANITIZERS)
  add_executable(judge_texts judge/judge_texts.cpp)
  target_link_libraries(judge_texts PRIVATE chaski_grammar)
endif()
