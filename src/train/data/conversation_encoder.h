#pragma once

#include "chat/prompt.h"
#include "model/model.h"
#include "train/data/example.h"
#include "train/job/job.h"

namespace chaski::train {

/// Turns conversations into tokens and labels. Each answer follows the very prompt that the server
/// would make for it. Threads may share one.
class ConversationEncoder {
 public:
  struct Encoded {
    Example example;
    bool is_cut = false;
  };

  /// All three must outlive this.
  ConversationEncoder(const model::Model& model, const chat::ChatTemplate& chat,
                      const DataOptions& options);

  /// The token with which the model learns to end an answer.
  TokenId end_token() const { return end_token_; }

  /// `request` is a chat request in JSON. No sequence is longer than `cutoff`.
  Encoded encode(const std::string& request, int cutoff) const;

 private:
  /// What each of the two adds to the turns before it.
  struct Turn {
    std::vector<TokenId> prompt, answer;
  };
  using Dialogue = std::vector<Turn>;

  chat::ChatPrompt render(chat::Conversation conversation, std::size_t messages,
                          bool is_prompt) const;
  /// `prompt` is the conversation before the message `index`, and `whole` ends with that message.
  std::vector<TokenId> answer_in(chat::Conversation conversation, std::size_t index,
                                 const chat::ChatPrompt& prompt,
                                 const chat::ChatPrompt& whole) const;
  std::vector<TokenId> encode_piece(const text::MarkedText& piece) const;
  /// Null unless the text of `later` goes on from that of `earlier`.
  std::optional<std::vector<TokenId>> continuation(const chat::ChatPrompt& earlier,
                                                   const chat::ChatPrompt& later) const;
  std::vector<Dialogue> dialogues_of(const chat::Conversation& conversation) const;
  Sequence sequence_of(Dialogue turns, int cutoff, bool& is_cut) const;

  const tokenizer::Tokenizer& tokenizer_;
  const chat::ChatTemplate& chat_;
  const DataOptions& options_;
  TokenId end_token_ = 0;
  bool writes_end_token_ = false;  ///< the template does, after each answer
};

}  // namespace chaski::train
