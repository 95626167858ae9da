chaski_library(eval
  SOURCES answer_file.cpp mmlu.cpp mmlu_data.cpp mmlu_protocols.cpp quality.cpp scorer.cpp
          windows.cpp
  USES engine)
target_sources(chaski_text PRIVATE ../text/gguf_markers.cpp ../text/gguf_overrides.cpp
                                   ../text/json_file.cpp ../text/corpus.cpp ../text/records.cpp)
