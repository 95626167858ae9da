#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "tokenizer/tokenizer.h"

namespace chaski::checkpoint {

/// Reads only the tokenizer's files. `path` is what `open` takes, or a tokenizer.json or
/// tokenizer.model file.
std::optional<tokenizer::Tokenizer> find_tokenizer(const std::filesystem::path& path);
std::optional<tokenizer::Tokenizer> find_tokenizer(const Checkpoint& checkpoint);

/// The same, but refuses a model that has none.
tokenizer::Tokenizer load_tokenizer(const std::filesystem::path& path);

}  // namespace chaski::checkpoint
