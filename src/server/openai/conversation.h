#pragma once

#include <string>

#include "server/openai/body.h"

namespace chaski::server::openai {

struct RenderedChat {
  std::string text;
  bool may_call_tools;
  std::string continued;  ///< the last message, if the reply goes on from it
};

/// The body's `messages` and `tools`, through the chat template.
RenderedChat render_chat(const ServedModel& model, Body& body);

}  // namespace chaski::server::openai
