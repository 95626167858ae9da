#include "tokenizer/normalizer.h"

#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "base/error.h"

namespace chaski::tokenizer {
namespace {

using Characters = std::vector<utf8proc_int32_t>;

constexpr std::size_t kLongestDecomposition = 18;  // that of U+FDFA

int combining_class(utf8proc_int32_t character) {
  return utf8proc_get_property(character)->combining_class;
}

/// utf8proc_map would do this, but it sorts a run of combining marks in quadratic time.
Characters decompose(std::string_view text, utf8proc_option_t options) {
  Characters characters;
  std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
  for (; !text.empty(); text.remove_prefix(text::character_length(text[0]))) {
    const auto count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(text::first_character(text)),
                                parts.data(), parts.size(), options, nullptr);
    ensure(count >= 0 && count <= std::ssize(parts), "a character's decomposition is short");
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  for (auto marks = characters.begin(); marks != characters.end();) {
    marks = std::find_if(marks, characters.end(), combining_class);
    const auto end = std::find_if_not(marks, characters.end(), combining_class);
    std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end;
  }
  return characters;
}

std::string rewrite(UnicodeForm form, std::string text) {
  if (std::ranges::none_of(text, [](char byte) { return (byte & 0x80) != 0; })) return text;
  const bool composed = form == UnicodeForm::Nfc || form == UnicodeForm::Nfkc;
  const bool compatible = form == UnicodeForm::Nfkc || form == UnicodeForm::Nfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (compatible ? UTF8PROC_COMPAT : 0));
  Characters characters = decompose(text, options);
  characters.push_back(0);  // room for the terminator, as utf8proc encodes in place
  const auto bytes = utf8proc_reencode(characters.data(), std::ssize(characters) - 1, options);
  ensure(bytes >= 0, "valid text can be normalised");
  return {reinterpret_cast<const char*>(characters.data()), static_cast<std::size_t>(bytes)};
}

std::string rewrite(const Prepend& step, const std::string& text) {
  return step.prefix + text;
}

std::string rewrite(const text::Replace& step, const std::string& text) {
  return step.pattern.replace(text, step.replacement);
}

/// `write(character, its bytes, result)` appends what each character becomes.
std::string rewrite_each(std::string_view text, const auto& write) {
  std::string result;
  for (; !text.empty(); text.remove_prefix(text::character_length(text[0])))
    write(text::first_character(text), text.substr(0, text::character_length(text[0])), result);
  return result;
}

std::string rewrite(Lowercase /*step*/, const std::string& text) {
  return rewrite_each(
      text, [](char32_t character, std::string_view /*bytes*/, std::string& result) {
        std::array<utf8proc_uint8_t, 4> lower{};
        const auto size = utf8proc_encode_char(
            utf8proc_tolower(static_cast<utf8proc_int32_t>(character)), lower.data());
        result.append(lower.begin(), lower.begin() + size);
        // This is the one letter whose lower case is two characters.
        if (character == U'İ') result += "\u0307";
      });
}

std::string rewrite(SpaceIdeographs /*step*/, const std::string& text) {
  static constexpr auto kIdeographs =
      std::to_array<std::pair<char32_t, char32_t>>({{0x3400, 0x4DBF},
                                                    {0x4E00, 0x9FFF},
                                                    {0xF900, 0xFAFF},
                                                    {0x20000, 0x2A6DF},
                                                    {0x2A700, 0x2B81F},
                                                    {0x2B920, 0x2CEAF},
                                                    {0x2F800, 0x2FA1F}});
  return rewrite_each(text, [](char32_t character, std::string_view bytes, std::string& result) {
    const auto holds = [&](auto range) {
      return character >= range.first && character <= range.second;
    };
    const std::string_view space = std::ranges::any_of(kIdeographs, holds) ? " " : "";
    result.append(space).append(bytes).append(space);
  });
}

std::string rewrite(const CharacterMap& step, const std::string& text) {
  return step.apply(text);
}

}  // namespace

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const auto& step : steps) {
    if (result.empty()) break;
    result = std::visit([&](const auto& kind) { return rewrite(kind, std::move(result)); }, step);
  }
  return result;
}

}  // namespace chaski::tokenizer
