#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "model/model.h"

// How a checkpoint asks to be sampled.
namespace chaski::model {

/// Sets `default_sampling` and `asks_for_sampling`. Refuses a default that chaski cannot follow.
void read_generation_defaults(const checkpoint::Checkpoint& checkpoint, Model& model);

/// The defaults that GGUF's standard keys cannot hold, as JSON in the keys of
/// generation_config.json, or empty. It is the value of the GGUF key `chaski.generation_config`.
std::string generation_config_of(const Model& model);

}  // namespace chaski::model
