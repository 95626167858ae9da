#pragma once

#include <string>
#include <vector>

#include "text/pattern.h"
#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

/// From a token's spelling to the bytes that it stands for.
struct TokenDecoder {
  std::vector<text::Replace> replacements;  ///< of literal patterns
  bool byte_tokens = false;                 ///< "<0x0A>" is a newline
  bool byte_level = false;                  ///< spellings are in GPT-2's alphabet
  bool space_before_each = false;
  bool strips_leading_space = false;  ///< of a whole text, where encoding put one

  std::string bytes_of(const Vocabulary::Entry& entry) const;
};

}  // namespace chaski::tokenizer
