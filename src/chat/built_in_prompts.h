#pragma once

#include "chat/template.h"
#include "reply/syntax.h"

// What a template has no place for is written into the messages, so that the model still sees it.
namespace chaski::chat {

/// Whether the template itself shows the conversation's tools to the model.
bool shows_tools(const ChatTemplate& chat, const Conversation& conversation);

/// Writes the tools, and how to call them, into the messages. The template then lists none.
Conversation with_tools_in_messages(const ChatTemplate& chat, Conversation conversation,
                                    const reply::CallSyntax& syntax);

/// Some templates fail on null. This spells that type as OpenAPI does, and no tools as an empty
/// list.
Conversation with_nullable_tools(Conversation conversation);

/// Moves a first system message into the user's, if the template takes none.
Conversation with_system_shown(const ChatTemplate& chat, Conversation conversation);

/// Adds the conversation's documents to its messages, unless the template reads them.
Conversation with_documents_shown(const ChatTemplate& chat, Conversation conversation);

}  // namespace chaski::chat
