#pragma once

#include <cstdint>
#include <string>

#include "backend/backend.h"
#include "bench/bench.h"
#include "bench/timed_run.h"

namespace chaski::bench {

struct Measurement {
  std::string device;
  double load_seconds = 0;
  std::uint64_t peak_memory = 0;
  TimedRun run;
  backend::DeviceLimits limits;
};

/// What `benchmark_test` prints, with the shares of the limits before its last line.
std::string text_report(const BenchOptions& options, const Measurement& measured);

/// One line.
std::string json_report(const BenchOptions& options, const Measurement& measured);

}  // namespace chaski::bench
