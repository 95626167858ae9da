#pragma once

#include "chaski/structured_output.h"
#include "chat/jinja/value.h"
#include "server/openai/body.h"

namespace chaski::server::openai {

/// From OpenAI's `response_format`, or either of vLLM's two spellings.
StructuredOutput read_structured_output(Body& body);

/// Adds the tools that `tool_choice` requires a call of, if any.
void read_required_tools(Body& body, const jinja::Value& tools, StructuredOutput& format);

}  // namespace chaski::server::openai
