#pragma once

#include "chat/template.h"

// What a template has no place for is written into the messages, so that the model still sees it.
namespace chaski::chat {

/// Whether the template itself shows the conversation's tools to the model.
bool shows_tools(const ChatTemplate& chat, const Conversation& conversation);

/// Writes the tools, the earlier calls and their results into the messages, in Hermes' form.
Conversation with_tools_in_messages(const ChatTemplate& chat, Conversation conversation);

/// Adds the conversation's documents to its messages, unless the template reads them.
Conversation with_documents_shown(const ChatTemplate& chat, Conversation conversation);

}  // namespace chaski::chat
