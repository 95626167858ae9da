#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace chaski::tokenizer {

// Vocabularies are written as text, so each family has its way to spell bytes and spaces.

/// SentencePiece's spelling of a space.
inline constexpr std::string_view kSpaceMarker = "▁";

/// SentencePiece's token for one byte, such as "<0x0A>".
std::string byte_token(unsigned char byte);
std::optional<char> byte_in_token(std::string_view spelling);

/// Appends `bytes` in GPT-2's alphabet, which has a printable character for each byte.
void append_byte_level(std::string_view bytes, std::string& spelling);

/// Nothing if `spelling` has a character from outside that alphabet.
std::optional<std::string> from_byte_level(std::string_view spelling);

}  // namespace chaski::tokenizer
