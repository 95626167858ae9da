#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tokenizer/definition.h"

// The parts of BERT's and XLM-RoBERTa's tokenizers, which several file formats describe.
namespace chaski::tokenizer {

inline constexpr std::string_view kPunctuation = R"([!-/:-@\[-`{-~\p{P}])";

struct BertNormalizing {
  bool cleans = true;  ///< drops control characters, and makes all white space a space
  bool spaces_ideographs = true;
  bool lowercases = true;
  std::optional<bool> strips_accents;  ///< follows `lowercases` unless it is set
};

void add_bert_normalizer(const BertNormalizing& options, Normalizer& normalizer);
/// Splits at white space, and makes each punctuation mark a word.
void add_bert_splits(PreTokenizer& pre_tokenizer);
/// With `cleans_up`, no space is left before punctuation and contractions.
void add_word_piece_decoder(const std::string& prefix, bool cleans_up, TokenDecoder& decoder);

// These two need the whole vocabulary.
void use_word_piece(const std::string& prefix, TokenId unknown, std::size_t max_characters,
                    Tokenizer::Definition& definition);
void use_unigram(TokenId unknown, bool byte_fallback, Tokenizer::Definition& definition);

/// All of BERT's usual tokenizer, for a vocabulary that has [CLS], [SEP] and [UNK].
void use_bert_rules(const BertNormalizing& options, Tokenizer::Definition& definition);

}  // namespace chaski::tokenizer
