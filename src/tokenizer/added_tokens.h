#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/token.h"

namespace chaski::tokenizer {

/// A token that is found in the text as it is written, before any splitting or merging.
struct AddedToken {
  std::string content;
  TokenId id = -1;
  bool special = false;
  bool normalized = false;   ///< looked for in the normalised text
  bool single_word = false;  ///< not when a letter or digit touches it
  bool lstrip = false;       ///< swallows the white space before it
  bool rstrip = false;       ///< and after it
  std::string only_after;    ///< unless the text before it ends with this, it is ordinary text
};

/// Finds added tokens: the leftmost first, and of those that start together, the longest.
class AddedTokenFinder {
 public:
  /// Ordinary text and the token after it. The text may be empty, and the last part has no token.
  struct Part {
    std::string_view text;
    const AddedToken* token;
  };

  /// Each content is valid UTF-8 and not empty.
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  /// Whether to read `match`, which points into the text, as this token.
  using Accept = std::function<bool(const AddedToken& token, std::string_view match)>;

  std::vector<Part> split(std::string_view text, const Accept& accept) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text, const Accept& accept) const;

  std::vector<AddedToken> tokens_;  ///< sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace chaski::tokenizer
