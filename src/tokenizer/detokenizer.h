#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tokenizer/tokenizer.h"

namespace chaski::tokenizer {

/// Turns the tokens that follow a prompt into text, one at a time. Each piece is valid UTF-8.
class Detokenizer {
 public:
  /// `tokenizer` must outlive this.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool skip_special);

  /// The characters that this token completes. With `is_shown`, a special token is not skipped.
  std::string push(TokenId token, bool is_shown = false);

  /// What is left of an unfinished character, as U+FFFD.
  std::string finish();

 private:
  std::string_view bytes_of(TokenId token) const;

  const Tokenizer* tokenizer_;
  bool skip_special_;
  bool at_start_;  ///< neither the prompt nor a token since has given any bytes
  std::string unfinished_;
};

}  // namespace chaski::tokenizer
