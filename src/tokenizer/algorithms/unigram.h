#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

/// SentencePiece's usual way to encode a word: the tokens whose scores add up highest.
struct Unigram {
  TokenId unknown;  ///< stands for a run of characters that have no token
  double unknown_score;
  bool byte_fallback;         ///< such a run becomes its bytes instead, if each has a token
  std::size_t longest_token;  ///< in bytes

  void append(const Vocabulary& vocabulary, std::string_view word,
              std::vector<TokenId>& tokens) const;
};

}  // namespace chaski::tokenizer
