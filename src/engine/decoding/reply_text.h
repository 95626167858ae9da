#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/prepared_request.h"
#include "tokenizer/detokenizer.h"

namespace chaski::engine {

/// The text of a reply as its tokens come. What may be the start of a stop string is held back.
class ReplyText {
 public:
  /// The tokenizer and the request must outlive this. With no tokenizer there is no text.
  ReplyText(const tokenizer::Tokenizer* tokenizer, const PreparedRequest& request);

  /// The bytes that stand for a skipped special token while stops are matched. No UTF-8 has them.
  static std::string marker_of(TokenId token);

  /// Adds to `text` what is now certain. Returns the stop string that ends the reply, or null.
  const std::string* push(TokenId token, bool may_stop, std::string& text);

  /// What was held back, when the reply ends for another reason.
  std::string finish();

 private:
  std::size_t undecided_bytes() const;

  const PreparedSampling* sampling_;
  std::optional<tokenizer::Detokenizer> detokenizer_;
  std::string held_;
};

}  // namespace chaski::engine
