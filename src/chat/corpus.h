#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "chat/template.h"

namespace chaski::chat {

struct ChatRecord {
  std::string source;   ///< for errors
  std::string request;  ///< JSON in OpenAI's form

  /// Refuses what the server would refuse.
  Conversation conversation(const ChatTemplate& chat) const;
};

/// What a model is scored or calibrated on: a text, or else conversations.
struct Corpus {
  std::string text;
  std::vector<ChatRecord> chats;
};

/// Reads plain text, chat records, or records with "text", which are joined by empty lines.
Corpus read_corpus(const std::filesystem::path& path);

}  // namespace chaski::chat
