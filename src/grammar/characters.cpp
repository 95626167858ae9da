#include "grammar/characters.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include <nlohmann/json.hpp>
#include <utf8proc.h>

namespace chaski::grammar {
namespace {

/// The bytes of some characters: the range that each byte runs through.
using Spelling = std::vector<std::pair<unsigned char, unsigned char>>;

/// Each has one length in UTF-8. The gap is the surrogates.
constexpr auto kWideRanges = std::to_array<std::pair<char32_t, char32_t>>(
    {{0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, kLastCharacter}});

/// Cuts the range until each of its bytes runs through a range of its own.
void add_wide(char32_t first, char32_t last, std::vector<Spelling>& spellings) {
  if (first > last) return;
  for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if ((first | tail) == (last | tail) || ((first & tail) == 0 && (last & tail) == tail)) continue;
    const char32_t cut = (first & tail) != 0 ? first | tail : (last & ~tail) - 1;
    add_wide(first, cut, spellings);
    return add_wide(cut + 1, last, spellings);
  }
  std::array<utf8proc_uint8_t, 4> low{}, high{};
  Spelling bytes(utf8proc_encode_char(static_cast<utf8proc_int32_t>(first), low.data()));
  utf8proc_encode_char(static_cast<utf8proc_int32_t>(last), high.data());
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = {low[i], high[i]};
  spellings.push_back(std::move(bytes));
}

Spelling ascii_spelling(char c, bool in_json) {
  if (!in_json || (c >= ' ' && c != '"' && c != '\\')) return {{c, c}};
  const std::string quoted = nlohmann::json(std::string(1, c)).dump();
  Spelling bytes;
  for (const char byte : quoted.substr(1, quoted.size() - 2)) bytes.emplace_back(byte, byte);
  return bytes;
}

/// The sorted spellings from the byte at `depth` on. Sharing their starts keeps states small.
Term add_trie(std::span<const Spelling> spellings, std::size_t depth, Grammar& grammar) {
  std::vector<Term> choices;
  ByteSet last_bytes;
  while (!spellings.empty()) {
    const auto range = spellings[0][depth];
    std::size_t count = 1;
    while (count < spellings.size() && spellings[count][depth] == range) ++count;
    if (spellings[0].size() > depth + 1) {
      choices.push_back(grammar.sequence({grammar.range(range.first, range.second),
                                          add_trie(spellings.first(count), depth + 1, grammar)}));
    } else {
      for (int byte = range.first; byte <= range.second; ++byte) last_bytes.set(byte);
    }
    spellings = spellings.subspan(count);
  }
  if (last_bytes.any()) choices.push_back(grammar.one_of(last_bytes));
  return grammar.choice(choices);
}

Characters characters_where(bool (*belongs)(utf8proc_category_t)) {
  Characters all;
  for (char32_t c = 0; c <= kLastCharacter; ++c) {
    if (!belongs(utf8proc_category(static_cast<utf8proc_int32_t>(c)))) continue;
    if (all.empty() || all.back().second + 1 != c) all.emplace_back(c, c);
    all.back().second = c;
  }
  return all;
}

}  // namespace

Characters all_but(Characters characters) {
  std::ranges::sort(characters);
  Characters rest;
  char32_t next = 0;
  for (const auto& [first, last] : characters) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

const Characters& unicode_digits() {
  static const Characters all = characters_where(
      [](utf8proc_category_t category) { return category == UTF8PROC_CATEGORY_ND; });
  return all;
}

const Characters& unicode_word_characters() {
  // Unassigned code points come first, then letters, marks, numbers and connectors.
  static const Characters all = characters_where([](utf8proc_category_t category) {
    return category <= UTF8PROC_CATEGORY_PC || category >= UTF8PROC_CATEGORY_CF;
  });
  return all;
}

Term CharacterTerms::any_of(const Characters& characters) {
  grammar_.spend(std::span(characters).size_bytes());
  if (const auto known = known_.find(characters); known != known_.end()) return known->second;
  std::vector<Spelling> spellings;
  for (const auto& [first, last] : all_but(all_but(characters))) {
    for (char32_t c = first; c <= last && c < 0x80; ++c)
      spellings.push_back(ascii_spelling(static_cast<char>(c), in_json_));
    for (const auto& [low, high] : kWideRanges)
      add_wide(std::max(first, low), std::min(last, high), spellings);
  }
  grammar_.spend(spellings.size() * sizeof(Term));
  std::ranges::sort(spellings);
  return known_[characters] = add_trie(spellings, 0, grammar_);
}

}  // namespace chaski::grammar
