#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "chat/prompt.h"
#include "server/openai/body.h"

// From a conversation to a request. Every API that chats is translated into these terms.
namespace chaski::server::openai {

struct ChatRequest {
  chat::ChatPrompt prompt;
  jinja::Value tools;     ///< checked, and None if there are none
  std::string continued;  ///< the last message, if the reply goes on from it
};

struct ToolChoice {
  enum class Mode { None, Auto, Required };

  Mode mode = Mode::Auto;
  std::optional<std::set<std::string>> names;  ///< if only these may be called
  bool allows_several = true;
};

/// Where the conversation of a request comes from.
struct ChatSource {
  /// Gives the fields of a chat completion that chat::read_conversation takes. If it is not set,
  /// they are the body's own.
  std::function<jinja::Dict()> translate;
  std::size_t stored_bytes = 0;  ///< of what it reads beside the body
  std::optional<bool> thinks;    ///< for an API that has a switch of its own
  const char* field = "messages";
};

/// The conversation as ids, at a cost in proportion to its size. If it `must_fit`, a text that is
/// far too long for the context is refused without being encoded.
ChatRequest read_chat(const ServedModel& model, Body& body, bool must_fit,
                      const ChatSource& source = {});

/// Completes `format`, which has the form of an answer if any, with the reasoning and the calls
/// that the reply may have.
void add_reasoning_and_calls(const ServedModel& model, const ChatRequest& chat,
                             const ToolChoice& choice, StructuredOutput& format);

}  // namespace chaski::server::openai
