#pragma once

#include <optional>
#include <string>

#include "chaski/options.h"
#include "chaski/request.h"

namespace chaski::bench {

/// The names and meanings are those of vllm-gcu's `benchmark_test`.
struct BenchOptions {
  std::string demo;
  std::optional<int> input_len;
  std::optional<int> output_len;
  std::optional<int> num_prompts;
  bool random_prompt = false;
  bool perf = false;
  bool json = false;
  SamplingParams sampling;
};

/// Loads the model, runs the workload, and returns the report.
std::string run_bench(const BenchOptions& options, EngineOptions engine_options);

}  // namespace chaski::bench
