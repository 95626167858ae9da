#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "chaski/token.h"

namespace chaski::cli {

using Prompt = std::variant<std::string, std::vector<TokenId>>;

/// A whole file as one prompt, without its last line ending.
std::string read_prompt(const std::filesystem::path& path);

/// A prompt from each line that is not blank: plain text, or a JSON object with "prompt" or
/// "prompt_token_ids".
std::vector<Prompt> read_prompt_lines(const std::filesystem::path& path);

}  // namespace chaski::cli
