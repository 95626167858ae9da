#include "text/python_strings.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <utf8proc.h>

#include "text/utf8.h"

namespace chaski::text {
namespace {

bool starts_with_space(std::string_view text) {
  const auto c = static_cast<utf8proc_int32_t>(first_character(text));
  return (c >= 9 && c <= 13) || (c >= 0x1C && c <= 0x1F) || c == 0x85 ||
         utf8proc_category_string(c)[0] == 'Z';
}

bool starts_with_any(std::string_view text, Stripped characters) {
  if (!characters) return starts_with_space(text);
  return characters->find(text.substr(0, character_length(text[0]))) != std::string_view::npos;
}

std::size_t find_space(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size() && !starts_with_space(text.substr(at))) at += character_length(text[at]);
  return at;
}

}  // namespace

std::string_view strip_left(std::string_view text, Stripped characters) {
  while (!text.empty() && starts_with_any(text, characters)) {
    text.remove_prefix(character_length(text[0]));
  }
  return text;
}

std::string_view strip_right(std::string_view text, Stripped characters) {
  while (!text.empty()) {
    const std::size_t last = character_before(text, text.size());
    if (!starts_with_any(text.substr(last), characters)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::size_t find_in(std::string_view text, std::string_view part, std::size_t from) {
  if (from > text.size()) return std::string_view::npos;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator, std::int64_t most) {
  std::vector<std::string_view> parts;
  for (;; --most) {
    if (!separator) text = strip_left(text);
    if (!separator && text.empty()) return parts;
    const std::size_t end = separator ? find_in(text, *separator) : find_space(text);
    if (most == 0 || end >= text.size()) break;
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.value_or("").size());
  }
  parts.push_back(text);
  return parts;
}

std::string in_case(std::string_view text, Case wanted) {
  std::string changed;
  for (bool starts_word = true; !text.empty(); text.remove_prefix(character_length(text[0]))) {
    const auto c = static_cast<utf8proc_int32_t>(first_character(text));
    const bool upper = wanted == Case::Upper || (wanted != Case::Lower && starts_word);
    append_character(changed, upper ? utf8proc_toupper(c) : utf8proc_tolower(c));
    starts_word = wanted == Case::Title
                      ? utf8proc_toupper(c) == utf8proc_tolower(c)
                      : wanted == Case::SpacedTitle &&
                            (starts_with_space(text) || starts_with_any(text, "-({[<"));
  }
  return changed;
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

void append_character(std::string& text, char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

}  // namespace chaski::text
