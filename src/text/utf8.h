#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace chaski::text {

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

constexpr bool is_continuation(char byte) {
  return (byte & 0xC0) == 0x80;
}

/// The length of the character that starts with `lead`, in valid text.
constexpr std::size_t character_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0xC0 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/// The first character of `text`, which is valid and not empty.
constexpr char32_t first_character(std::string_view text) {
  const std::size_t length = character_length(text[0]);
  if (length == 1) return text[0];
  char32_t character = text[0] & (0x7F >> length);
  for (std::size_t i = 1; i < length; ++i) character = character << 6 | (text[i] & 0x3F);
  return character;
}

/// Where the character that ends at `end` starts, in valid text.
constexpr std::size_t character_before(std::string_view text, std::size_t end) {
  std::size_t start = end - 1;
  while (is_continuation(text[start])) --start;
  return start;
}

/// The offset of the first byte that is not part of a character.
std::optional<std::size_t> find_invalid_utf8(std::string_view bytes);

/// Removes from `bytes` all but an unfinished last character, and returns it as text. Each longest
/// run that could have begun a character but did not becomes one U+FFFD, as Unicode recommends.
std::string take_characters(std::string& bytes);

}  // namespace chaski::text
