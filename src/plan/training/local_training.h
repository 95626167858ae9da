#pragma once

#include "plan/training/training_memory.h"

namespace chaski::plan {

/// The memory and the speed of `chaski train` on this machine's CPU, which it measures for a
/// moment. Throws DoesNotFit.
Answer plan_local_training(const std::string& name, const model::Model& shape,
                           const TrainingJob& job, int cutoff_len);

}  // namespace chaski::plan
