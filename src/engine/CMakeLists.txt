chaski_library(engine
  SOURCES adapter_slots.cpp beam_search.cpp block_pool.cpp device_runner.cpp draft_model.cpp
          drafter.cpp engine.cpp memory_plan.cpp prepared_request.cpp
          reply_text.cpp request.cpp request_check.cpp
          runner.cpp scheduler.cpp scheduler_beams.cpp scheduler_sharing.cpp sequence.cpp
          shares.cpp token_rules.cpp
          ranks/job.cpp ranks/rank.cpp ranks/rank_runner.cpp
  USES decoder)
