#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/check/trial.h"

namespace chaski::backend {

/// Small runs of the operations that a workload needs, in its formats and with its sizes of heads.
/// Each comes at every number of tokens for which a card has another kernel.
class Probes {
 public:
  struct Result {
    std::string operation;  ///< for people
    std::size_t columns;
    std::vector<float> values;
    /// How far a row may be from that of a device that works in float32, relative to its length.
    float tolerance;
  };
  using Report = std::function<void(Result)>;

  static constexpr StepLimits kLimits{.rows = 272,
                                      .block_size = 16,
                                      .adapters = 1,
                                      .adapter_rank = 2,
                                      .states = 2,
                                      .draft_tokens = 1};
  static constexpr int kCacheBlocks = 20;

  Probes(const Workload& model, bool takes_adapters);

  /// What to open a device for.
  const Workload& workload() const { return workload_; }

  /// Gives every device the same inputs, and reports each result as soon as it is there.
  void run(Trial& trial, const Report& report) const;

 private:
  Workload workload_;
  bool takes_adapters_;
};

}  // namespace chaski::backend
