#include "text/python_repr.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include "text/utf8.h"

namespace chaski::text {
namespace {

bool is_printable(char32_t character) {
  const char kind = utf8proc_category_string(static_cast<utf8proc_int32_t>(character))[0];
  return character == ' ' || (kind != 'C' && kind != 'Z');
}

std::string escaped(std::uint32_t character) {
  if (character == '\n') return "\\n";
  if (character == '\r') return "\\r";
  if (character == '\t') return "\\t";
  if (character < 0x100) return fmt::format("\\x{:02x}", character);
  if (character < 0x10000) return fmt::format("\\u{:04x}", character);
  return fmt::format("\\U{:08x}", character);
}

}  // namespace

std::string python_repr(std::string_view text) {
  const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  std::string quoted(1, quote);
  for (; !text.empty(); text.remove_prefix(character_length(text[0]))) {
    if (text[0] == quote || text[0] == '\\') quoted += '\\';
    if (is_printable(first_character(text))) {
      quoted += text.substr(0, character_length(text[0]));
    } else {
      quoted += escaped(first_character(text));
    }
  }
  return quoted + quote;
}

}  // namespace chaski::text
