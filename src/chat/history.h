#pragma once

#include "chat/template.h"
#include "reply/syntax.h"

// Templates refuse or drop much of what a client's history may hold. These rewrite it, and lose
// no text.
namespace chaski::chat {

/// The messages in the form nearest to theirs in which the template writes every call and result.
jinja::List with_calls_carried(const ChatTemplate& chat, const Conversation& conversation,
                               const reply::CallSyntax& syntax);

/// The form that any template takes: calls are text in that syntax, and results are a user's turn.
jinja::List with_calls_as_dialogue(const jinja::List& messages, const reply::CallSyntax& syntax);

/// With one system message at most, then a user's, and no two neighbours of one role.
jinja::List with_alternating_roles(const jinja::List& messages);

}  // namespace chaski::chat
