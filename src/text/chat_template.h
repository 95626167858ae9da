#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"
#include "text/tokenizer.h"

namespace chaski::text {

struct Conversation {
  jinja::List messages;
  jinja::Value tools;
  jinja::Dict variables;  ///< more for the template, such as `enable_thinking`
  bool add_generation_prompt = true;
  bool continue_final_message = false;

  void add(std::string_view role, std::string_view content);
};

/// How a model wants a conversation written. A template that is broken fails only when it is used.
struct ChatTemplate {
  std::string name;  ///< for people
  std::string source;
  std::string tool_source;  ///< used in its place when there are tools, unless it is empty
  std::map<std::string, std::string> special_tokens;  ///< by names such as "bos_token"
  bool is_built_in = false;

  /// The text has its own special tokens, so it is to be encoded without adding any.
  std::string render(const Conversation& conversation) const;

  /// This with another source: a built-in format's name, a file, or Jinja itself.
  ChatTemplate replaced_by(const std::string& choice) const;
};

std::optional<std::string_view> built_in_chat_format(std::string_view name);
std::vector<std::string_view> built_in_chat_format_names();

/// The built-in format that a checkpoint without a template most likely wants.
std::string_view likely_chat_format(const Tokenizer& tokenizer, std::string_view architecture);

}  // namespace chaski::text
