#include "tokenizer/byte_spelling.h"

#include <array>
#include <charconv>

#include <fmt/format.h>

#include "text/utf8.h"

namespace chaski::tokenizer {
namespace {

/// Printable Latin-1 bytes stand for themselves, and the other 68 take the characters from U+0100.
struct Alphabet {
  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters{};
  std::array<int, 256 + 68> bytes{};
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string byte_token(unsigned char byte) {
  return fmt::format("<0x{:02X}>", byte);
}

std::optional<char> byte_in_token(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>') return {};
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(byte);
}

void append_byte_level(std::string_view bytes, std::string& spelling) {
  for (const char byte : bytes) {
    const char32_t character = kAlphabet.characters[static_cast<unsigned char>(byte)];
    if (character >= 0x80) spelling += static_cast<char>(0xC0 | character >> 6);
    spelling += static_cast<char>(character < 0x80 ? character : 0x80 | (character & 0x3F));
  }
}

std::optional<std::string> from_byte_level(std::string_view spelling) {
  if (text::find_invalid_utf8(spelling)) return {};
  std::string bytes;
  for (; !spelling.empty(); spelling.remove_prefix(text::character_length(spelling[0]))) {
    const char32_t character = text::first_character(spelling);
    if (character >= kAlphabet.bytes.size() || kAlphabet.bytes[character] < 0) return {};
    bytes += static_cast<char>(kAlphabet.bytes[character]);
  }
  return bytes;
}

}  // namespace chaski::tokenizer
