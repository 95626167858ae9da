#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace chaski::model {

/// Replaces keys of the checkpoint's config with those of `--hf-overrides`, which may be empty.
void apply_overrides(const std::string& json, checkpoint::Checkpoint& checkpoint);

}  // namespace chaski::model
