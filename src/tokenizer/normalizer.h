#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"

namespace chaski::tokenizer {

enum class UnicodeForm { Nfc, Nfd, Nfkc, Nfkd };

struct Prepend {
  std::string prefix;
};

/// Rewrites text before it is split into words.
struct Normalizer {
  std::vector<std::variant<UnicodeForm, Prepend, text::Replace>> steps;

  /// Empty text stays empty.
  std::string apply(std::string_view text) const;
};

}  // namespace chaski::tokenizer
