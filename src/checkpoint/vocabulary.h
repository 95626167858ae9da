#pragma once

#include <filesystem>

#include "text/tokenizer.h"

namespace chaski::checkpoint {

// `path` is what `open` takes, or a tokenizer.json or tokenizer.model file.

bool has_tokenizer(const std::filesystem::path& path);

/// Reads only the tokenizer's files.
text::Tokenizer load_tokenizer(const std::filesystem::path& path);

}  // namespace chaski::checkpoint
