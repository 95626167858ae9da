#pragma once

#include "train/trainer.h"

namespace chaski::train {

/// Gives the job its first state: a fresh one, or that of the checkpoint which it goes on from. It
/// refuses a checkpoint of a job that differs in more than its length.
void start_or_resume(const model::Model& model, PreparedJob& prepared);

/// Tells one model from another by its format and by a sample of its weights.
std::string fingerprint_of(const model::Model& model);

}  // namespace chaski::train
