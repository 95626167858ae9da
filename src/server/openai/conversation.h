#pragma once

#include <string>

#include "chat/prompt.h"
#include "server/openai/body.h"

namespace chaski::server::openai {

struct ChatRequest {
  chat::ChatPrompt prompt;
  jinja::Value tools;     ///< checked, and None if there are none
  std::string continued;  ///< the last message, if the reply goes on from it
};

/// The body's conversation as ids, at a cost in proportion to the body's size. If it `must_fit`, a
/// text that is far too long for the context is refused without being encoded.
ChatRequest read_chat(const ServedModel& model, Body& body, bool must_fit);

}  // namespace chaski::server::openai
