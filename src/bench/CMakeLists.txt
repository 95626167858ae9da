chaski_library(bench
  SOURCES bench.cpp report.cpp timed_run.cpp workload.cpp
  USES engine
  LINKS nlohmann_json::nlohmann_json)
