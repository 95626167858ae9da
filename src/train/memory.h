#pragma once

#include <cstdint>

#include "train/compute/workspace.h"
#include "train/network/method.h"

namespace chaski::train {

/// What one rank needs to train, found by a dry run.
struct MemoryPlan {
  std::uint64_t frozen_bytes, parameter_bytes, moment_bytes, activation_bytes;
  std::uint64_t trained_parameters;
  int kept_layers;       ///< whose activations are not worked out again
  Workspace::Work work;  ///< of a full pass

  std::uint64_t total() const {
    return frozen_bytes + parameter_bytes + moment_bytes + activation_bytes;
  }
};

struct MemoryLimits {
  std::uint64_t room;
  int ranks = 1;
  bool keeps_all_layers = false;
};

/// The tokens that a pass has room for: the longest sequence, or more short ones for speed's sake.
int pass_tokens(int longest_sequence, std::int64_t tokens_in_update);

/// Keeps the activations of as many layers as a fixed allowance and the room permit. The plan may
/// still exceed the room. Its `work` is for sequences of `sequence_tokens`.
MemoryPlan plan_memory(const model::Model& model, const model::TensorNames& names,
                       const Method& method, const backend::cpu::Kernels& kernels,
                       const Workspace::Settings& settings, int sequence_tokens,
                       const MemoryLimits& limits);

}  // namespace chaski::train
