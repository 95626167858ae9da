#pragma once

#include <cstdint>
#include <string>

#include "backend/device.h"
#include "bench/rouge.h"
#include "bench/timed_run.h"
#include "bench/workload.h"

namespace chaski::bench {

struct Measurement {
  std::string device;
  double load_seconds = 0;
  std::uint64_t peak_memory = 0;
  Workload workload;
  TimedRun run;
  std::optional<Rouge> rouge;
  backend::DeviceLimits limits;
};

/// What `benchmark_test` prints, with the shares of the limits, up to its closing line.
std::string text_report(const BenchOptions& options, const Measurement& measured);
std::string closing_line(const Measurement& measured);

/// The arguments, and then the figures.
std::string csv_report(const BenchOptions& options, const Measurement& measured);

/// One line.
std::string json_report(const BenchOptions& options, const Measurement& measured);

}  // namespace chaski::bench
