#pragma once

#include <filesystem>
#include <string_view>

#include "chat/template.h"

namespace chaski::checkpoint {

/// The template published with the tokenizer at `path`, or else a built-in format. The path is
/// empty for a tokenizer that has no files.
chat::ChatTemplate find_chat_template(const std::filesystem::path& path,
                                      const tokenizer::Tokenizer& tokenizer,
                                      std::string_view architecture);

}  // namespace chaski::checkpoint
