#pragma once

#include <string>

#include "chaski/engine.h"

namespace chaski::engine {

/// Sets the options for drafts from the JSON of vLLM's `--speculative-config`.
void apply_speculative_config(const std::string& text, EngineOptions& options);

}  // namespace chaski::engine
