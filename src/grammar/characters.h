#pragma once

#include <map>
#include <utility>
#include <vector>

#include "grammar/grammar.h"

namespace chaski::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

/// Ranges of code points, each with both its ends.
using Characters = std::vector<std::pair<char32_t, char32_t>>;

Characters all_but(Characters characters);

/// What any regex engine calls a digit, and what any may call part of a word.
const Characters& unicode_digits();
const Characters& unicode_word_characters();

/// Makes the terms for sets of characters, each set once.
class CharacterTerms {
 public:
  /// Inside a JSON string, characters that must be escaped are.
  CharacterTerms(Grammar& grammar, bool in_json) : grammar_(grammar), in_json_(in_json) {}

  /// One of them in UTF-8.
  Term any_of(const Characters& characters);

 private:
  Grammar& grammar_;
  bool in_json_;
  std::map<Characters, Term> known_;
};

}  // namespace chaski::grammar
