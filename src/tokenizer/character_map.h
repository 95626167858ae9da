#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace chaski::tokenizer {

/// SentencePiece's precompiled rules of normalisation: a double-array trie of texts, and what each
/// becomes.
class CharacterMap {
 public:
  /// `source` names the file in errors. No bytes make a map that changes nothing.
  CharacterMap(std::string_view bytes, const std::string& source);

  /// As the `tokenizers` library does: a short grapheme as a whole, or else each of its characters.
  std::string apply(std::string_view text) const;

 private:
  /// What the shortest rule that `text` starts with gives.
  std::optional<std::string_view> find(std::string_view text) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;  ///< each ends in a zero
};

}  // namespace chaski::tokenizer
