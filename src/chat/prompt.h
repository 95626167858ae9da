#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply_parser.h"
#include "chat/template.h"
#include "tokenizer/tokenizer.h"

namespace chaski::chat {

struct ChatOptions {
  /// Read a control token's spelling as that token wherever it is, as transformers does.
  bool special_tokens_in_messages = false;
  /// Write tools and documents into the messages if the template has no place for them.
  bool built_in_prompts = true;
  tokenizer::EncodeOptions encoding = {.add_special = false};  ///< a template writes its own BOS
  /// If it is set, it may refuse the text before that is encoded.
  std::function<void(std::string_view)> check_text;
};

struct ChatPrompt {
  std::string text;
  std::vector<TokenId> tokens;
  ReplySyntax reply;  ///< how the prompt asks the model to write
};

/// The one way from a conversation to ids. Only the template writes control tokens: their spellings
/// in what a client sent stay text.
ChatPrompt encode_chat(const tokenizer::Tokenizer& tokenizer, const ChatTemplate& chat,
                       Conversation conversation, const ChatOptions& options = {});

}  // namespace chaski::chat
