#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

/// WordPiece and Unigram look up each part of a word that is no longer than their longest token.
inline constexpr std::size_t kMaxPieceBytes = 256;

/// BERT's way to encode a word: again and again, the longest token that what is left starts with.
struct WordPiece {
  std::string prefix;  ///< of the tokens that do not start a word
  TokenId unknown;  ///< stands for a whole word that is too long, or of which a part has no token
  std::size_t max_characters;
  std::size_t longest_token;  ///< in bytes

  void append(const Vocabulary& vocabulary, std::string_view word,
              std::vector<TokenId>& tokens) const;
};

}  // namespace chaski::tokenizer
