#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/pattern.h"

namespace chaski::tokenizer {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct Split {
  /// What becomes of a match.
  enum class Behavior { Isolated, Removed, Contiguous, MergedWithPrevious, MergedWithNext };

  text::Pattern pattern;
  Behavior behavior = Behavior::Isolated;
  bool invert = false;  ///< treat the text between matches as the matches
};

/// Puts `prefix` before a piece that does not start with it.
struct EnsurePrefix {
  std::string prefix;
  bool only_at_start = false;  ///< of the whole text, so not after an added token
};

/// Respells a piece in GPT-2's alphabet of bytes.
struct ToByteLevel {};

/// Cuts text into the words inside which tokens are merged. Each step works on the pieces that the
/// one before it made.
struct PreTokenizer {
  using Step = std::variant<Split, text::Replace, EnsurePrefix, ToByteLevel>;
  using Visit = std::function<void(std::string_view word)>;

  /// A piece passes through the steps by recursion, so readers bound their number.
  static constexpr std::size_t kMaxSteps = 64;

  std::vector<Step> steps;

  /// `at_start` says that nothing comes before `text`. No word is empty.
  void for_each_word(std::string_view text, bool at_start, const Visit& visit) const;
};

}  // namespace chaski::tokenizer
