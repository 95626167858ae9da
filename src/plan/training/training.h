#pragma once

#include <optional>

#include "plan/devices.h"
#include "plan/training/training_memory.h"

namespace chaski::plan {

/// Each field is the command-line flag of that name. What is unset has LLaMA-Factory's default.
struct TrainingOptions {
  std::string method, offload;
  std::optional<int> cutoff_len, batch_size, lora_rank, quantization_bit;
  std::vector<std::string> lora_target;
  std::optional<int> zero_stage;  ///< unset: the lowest that fits
  std::string recompute;
  std::optional<int> cards_per_node;

  bool operator==(const TrainingOptions&) const = default;
};

/// The fewest cards, and a count with room to spare. For this machine, it is the plan of
/// `chaski train`. Throws DoesNotFit.
Answer plan_training(const std::string& name, const model::Model& model, const Device& device,
                     const TrainingOptions& options);

}  // namespace chaski::plan
