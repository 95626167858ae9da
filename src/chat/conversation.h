#pragma once

#include <array>
#include <string_view>

#include "chat/jinja/value.h"

namespace chaski::chat {

struct ChatTemplate;

inline constexpr auto kRoles = std::to_array<std::string_view>(
    {"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"});

/// Refuses content that is not UTF-8.
jinja::Value message_of(std::string_view role, std::string_view content);

struct Conversation {
  jinja::List messages;
  jinja::Value tools;
  jinja::Dict variables;  ///< more for the template, such as `enable_thinking`
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  bool skips_reasoning = false;  ///< even if the template always opens it

  void add(std::string_view role, std::string_view content);
  /// Sets the template's switch for reasoning, unless the variables already do.
  void set_thinking(bool thinks);
};

/// The fields of a chat request that `read_conversation` reads.
inline constexpr auto kConversationFields = std::to_array<std::string_view>(
    {"messages", "tools", "documents", "chat_template_kwargs", "reasoning_effort",
     "add_generation_prompt", "continue_final_message"});

/// Checks a request in OpenAI's form, and gives its messages the form that templates expect.
/// Errors are FieldErrors. Only a trusted request may set the template's special tokens.
Conversation read_conversation(const jinja::Dict& request, const ChatTemplate& chat,
                               bool is_trusted = false);

/// A trusted caller's variables, in which the likes of `eos_token` spell tokens.
jinja::Dict with_trusted_special_tokens(jinja::Dict variables);

}  // namespace chaski::chat
