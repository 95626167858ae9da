chaski_library(eval
  SOURCES answer_file.cpp mmlu.cpp mmlu_data.cpp mmlu_protocols.cpp quality.cpp scorer.cpp
          windows.cpp
  USES engine)
