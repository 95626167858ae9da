#pragma once

#include <span>
#include <string>

#include "text/tokenizer.h"

namespace chaski::text {

/// Turns the tokens that follow a prompt into text, one at a time. Each piece is valid UTF-8.
class Detokenizer {
 public:
  /// `tokenizer` must outlive this.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool skip_special);

  /// The characters that this token completes.
  std::string push(TokenId token);

  /// What is left of an unfinished character, as U+FFFD.
  std::string finish();
};

}  // namespace chaski::text
