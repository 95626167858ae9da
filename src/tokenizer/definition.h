#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/added_tokens.h"
#include "tokenizer/algorithms/bpe.h"
#include "tokenizer/algorithms/unigram.h"
#include "tokenizer/algorithms/word_piece.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/token_decoder.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

/// A tokenizer as data, whichever file it came from. Text meets the parts in this order.
struct Tokenizer::Definition {
  /// `source` names the file in errors.
  explicit Definition(std::string source) : vocabulary(std::move(source)) {}

  /// Enters `token` in the vocabulary and in `added`, and returns its id: that of a token with this
  /// spelling if there is one, or else its own, or else the next free one. `normalizer` must be
  /// set.
  TokenId add_token(AddedToken token);

  Vocabulary vocabulary;
  std::map<TokenId, AddedToken> added;  ///< each content is what to look for
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  BpeRules bpe;
  /// Either takes the place of BPE.
  std::optional<WordPiece> word_piece;
  std::optional<Unigram> unigram;
  std::vector<TokenId> prefix, suffix;  ///< what `add_special` puts around the text
  std::vector<TokenId> between_texts;   ///< of a pair, which has the same prefix and suffix
  /// A pair's second text and the suffix have the token type 1, and all else has 0.
  bool types_second_text = false;
  TokenDecoder decoder;
  std::optional<TokenId> bos, eos;
};

}  // namespace chaski::tokenizer
