#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/flag_info.h"

namespace chaski::cli {

/// Rewrites the words after a command's name, as people type them, into those that CLI11 reads:
/// llama.cpp's `-ngl`, vLLM's `--max_model_len`, `-q awq`, `--served-model-name a b` and
/// `--config`, and with `takes_model` a model that is named without `-m`. Unknown flags are a
/// UsageError.
std::vector<std::string> plain_arguments(std::span<const std::string> words,
                                         std::span<const FlagInfo> flags, bool takes_model);

}  // namespace chaski::cli
