chaski_library(engine
  SOURCES block_pool.cpp engine.cpp memory_plan.cpp reply_text.cpp request.cpp request_check.cpp
          scheduler.cpp sequence.cpp
  USES decoder)
