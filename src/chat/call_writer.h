#pragma once

#include "chat/jinja/value.h"
#include "reply/syntax.h"

namespace chaski::chat {

/// A message's `tool_calls` as a model writes them. Only the syntax's own text is trusted.
text::MarkedText written_calls(const reply::CallSyntax& syntax, const jinja::List& calls);

}  // namespace chaski::chat
