#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/json.h"
#include "chaski/request.h"
#include "chat/jinja/value.h"

namespace chaski::cli {

/// Text, ids, or a chat request in OpenAI's form.
struct Prompt : std::variant<std::string, std::vector<TokenId>, jinja::Dict> {
  using variant::variant;

  /// `sampling` with what the prompt's own fields change, such as "max_tokens".
  SamplingParams sampling_over(SamplingParams sampling) const;

  std::shared_ptr<const Json> fields;  ///< the rest of its JSON line, or null
};

/// A whole file as one prompt, without its last line ending.
std::string read_prompt(const std::filesystem::path& path);

/// A prompt from each line that is not blank: plain text, or a JSON object with "prompt",
/// "prompt_token_ids" or "messages". A field that is not used is named in a warning, or refused if
/// it asks for another reply.
std::vector<Prompt> read_prompt_lines(const std::filesystem::path& path);

}  // namespace chaski::cli
