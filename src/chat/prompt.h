#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/template.h"
#include "reply/syntax.h"
#include "tokenizer/tokenizer.h"

namespace chaski::chat {

struct ChatOptions {
  /// Read a control token's spelling as that token wherever it is, as transformers does.
  bool special_tokens_in_messages = false;
  /// Write tools and documents into the messages if the template has no place for them, and rewrite
  /// a history that it would refuse or cut.
  bool built_in_prompts = true;
  tokenizer::EncodeOptions encoding = {.add_special = false};  ///< a template writes its own BOS
  /// If it is set, it may refuse the text before that is encoded.
  std::function<void(std::string_view)> check_text;
  /// The caller parses the reply, so a template whose syntax of calls is unknown must not ask for
  /// it.
  bool needs_known_calls = false;
  /// If they are set, they take the place of the template's own.
  const reply::CallSyntax* call_syntax = nullptr;
  const reply::ReasoningSyntax* reasoning_syntax = nullptr;
};

/// How a prompt asks the model to write.
struct ReplySyntax {
  const reply::CallSyntax* calls;
  const reply::ReasoningSyntax* reasoning;  ///< the usual one, if the template shows none
  bool expects_reasoning = false;           ///< the template has it, and has not closed it
  bool starts_reasoning = false;
};

struct ChatPrompt {
  std::string text;
  std::vector<TokenId> tokens;
  ReplySyntax reply;
};

/// The one way from a conversation to ids. Only the template writes control tokens: their spellings
/// in what a client sent stay text.
ChatPrompt encode_chat(const tokenizer::Tokenizer& tokenizer, const ChatTemplate& chat,
                       const Conversation& conversation, const ChatOptions& options = {});

}  // namespace chaski::chat
