#pragma once

#include <algorithm>

#include "plan/answer.h"
#include "plan/queueing.h"

namespace chaski::plan {

/// Each field is the command-line flag of that name.
struct ServingOptions {
  std::optional<int> input_len, output_len;
  std::optional<int> tensor_parallel_size, data_parallel_size;
  std::optional<double> request_rate;
  LatencyLimits limits;
  std::vector<std::string> efficiency;
};

struct ServingPlan {
  EngineOptions engine;  ///< as `chaski serve` should be started
  DeviceProfile profile;
  MemoryBreakdown breakdown;
  Peaks peaks;
  Efficiencies efficiencies;
  Lengths lengths;
  int fitting_sequences;  ///< in one replica's cache
  int sequences;          ///< that run at once in it
  bool is_upper_bound;    ///< a figure of the device is unknown
  Time first_token, lone_step, saturated_step;
  /// How many of a layer's experts a step of `sequences` tokens reads. 0 for a dense model.
  double touched_experts = 0;
  std::optional<Load> load;             ///< of one replica, under the limits
  std::vector<std::string> rejections;  ///< why not each smaller layout
  ServingOptions asked;
  /// Counts of sequences up to `sequences`, and the seconds in which each of so many gets a token.
  std::vector<std::pair<int, double>> step_seconds;

  /// What the plan's command lets run at once, which the latency limits may hold below `sequences`.
  int allowed_sequences() const { return load ? std::min(load->sequences, sequences) : sequences; }
  int cards() const { return engine.tensor_parallel_size * engine.data_parallel_size; }
  double output_tokens_per_second() const {
    return engine.data_parallel_size * sequences / saturated_step.total();
  }
  /// "bandwidth", "arithmetic", "cache" or "link".
  std::string_view bound() const;
};

/// The layout with the fewest cards. Throws DoesNotFit.
ServingPlan plan_serving(const model::Model& model, const Device& device, EngineOptions engine,
                         const ServingOptions& options);

Answer answer_for(const ServingPlan& plan, const Device& device);

}  // namespace chaski::plan
