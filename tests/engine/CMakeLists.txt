chaski_test(engine)

if(NOT CMAKE_CROSSCOMPILING AND NOT CHASKI_SANITIZERS)
  add_executable(print_guesses draft_head/print_guesses.cpp)
  target_link_libraries(print_guesses PRIVATE chaski_engine)
endif()
