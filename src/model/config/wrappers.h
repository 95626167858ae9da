#pragma once

#include <optional>
#include <string>

#include "checkpoint/checkpoint.h"

// Multimodal checkpoints, of which chaski runs the language model.
namespace chaski::model {

/// The `model_type` of the language model, if the checkpoint is a wrapper around one.
std::optional<std::string> wrapped_type_of(const checkpoint::Checkpoint& checkpoint);

/// The language model's keys, as a config of its own. For a model that is not wrapped, its config.
Json text_config_of(const checkpoint::Checkpoint& checkpoint);

}  // namespace chaski::model
