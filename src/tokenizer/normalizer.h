#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"
#include "tokenizer/character_map.h"

namespace chaski::tokenizer {

enum class UnicodeForm { Nfc, Nfd, Nfkc, Nfkd };

struct Prepend {
  std::string prefix;
};

struct Lowercase {};

/// Makes each Chinese character a word, as BERT does.
struct SpaceIdeographs {};

/// Rewrites text before it is split into words.
struct Normalizer {
  std::vector<
      std::variant<UnicodeForm, Prepend, text::Replace, Lowercase, SpaceIdeographs, CharacterMap>>
      steps;

  /// Empty text stays empty.
  std::string apply(std::string_view text) const;
};

}  // namespace chaski::tokenizer
