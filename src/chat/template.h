#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "text/marked_text.h"
#include "tokenizer/tokenizer.h"

namespace chaski::chat {

/// How a model wants a conversation written. A template that is broken fails only when it is used.
struct ChatTemplate {
  std::string name;  ///< for people
  std::string source;
  std::string tool_source;  ///< used in its place when there are tools, unless it is empty
  std::map<std::string, std::string> special_tokens;  ///< by names such as "bos_token"
  bool is_built_in = false;

  /// The text that transformers gives. For ids, call `encode_chat`.
  std::string render(const Conversation& conversation) const;
  /// The same, with what no client wrote marked as trusted.
  text::MarkedText render_marked(const Conversation& conversation) const;

  const std::string& source_for(const Conversation& conversation) const;

  /// This with another source: a built-in format's name, a file, or Jinja itself.
  ChatTemplate replaced_by(const std::string& choice) const;
};

std::optional<std::string_view> built_in_chat_format(std::string_view name);
std::vector<std::string_view> built_in_chat_format_names();

/// The built-in format that a checkpoint without a template most likely wants.
std::string_view likely_chat_format(const tokenizer::Tokenizer& tokenizer,
                                    std::string_view architecture);

}  // namespace chaski::chat
