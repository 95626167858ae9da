#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chaski/request.h"

// Each field is the command-line flag of that name.
namespace chaski::bench {

struct ScenarioOptions {
  std::string scenario;
  std::vector<double> request_rate;
  std::optional<double> max_ttft_ms, max_tpot_ms;
  double percentile = 99;
  std::string base_url, served_model_name, api_key;
  std::string report, hardware;

  bool operator==(const ScenarioOptions&) const = default;
  bool has_limits() const { return max_ttft_ms || max_tpot_ms; }
};

/// The meanings are those of vllm-gcu's `benchmark_test`.
struct BenchOptions {
  static constexpr int kDefaultPrompts = 1000;

  std::string demo, dataset, dataset_for_perf;
  std::optional<int> input_len, output_len, num_prompts;
  bool random_prompt = false;
  std::string chat_template;  ///< --template
  bool add_generation_prompt = false;
  bool perf = false, acc = false, json = false;
  std::string save_output;
  std::string csv;  ///< empty for none
  SamplingParams sampling;
  ScenarioOptions load;
  std::vector<std::pair<std::string, std::string>> arguments;  ///< as the CSV lists them

  bool runs_demo() const { return !demo.empty() && dataset.empty(); }
};

/// Refuses flags that do not describe one workload.
void check(const BenchOptions& options);

}  // namespace chaski::bench
