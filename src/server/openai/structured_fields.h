#pragma once

#include "chaski/structured_output.h"
#include "server/openai/body.h"
#include "server/openai/conversation.h"

namespace chaski::server::openai {

/// From OpenAI's `response_format`, or either of vLLM's two spellings.
StructuredOutput read_structured_output(Body& body);

/// From the object at that path, which has its type and its schema side by side.
StructuredOutput read_json_format(Body& body, std::initializer_list<const char*> path);

/// From `tool_choice` and `parallel_tool_calls`, as either of OpenAI's APIs has them.
ToolChoice read_tool_choice(Body& body);

}  // namespace chaski::server::openai
