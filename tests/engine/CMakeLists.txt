chaski_test(engine
  SOURCES changed_files_test.cpp determinism_test.cpp engine_test.cpp memory_plan_test.cpp
          overflow_test.cpp reply_text_test.cpp scheduler_test.cpp sharing_test.cpp)
