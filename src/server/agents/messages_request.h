#pragma once

#include "server/openai/conversation.h"

// Reads a request to Anthropic's Messages API.
namespace chaski::server::agents {

openai::ChatRequest read_messages(const ServedModel& model, openai::Body& body, bool must_fit);

openai::ToolChoice read_anthropic_tool_choice(openai::Body& body);

bool asks_for_thinking(openai::Body& body);

}  // namespace chaski::server::agents
