#include "tokenizer/character_map.h"

#include <utility>

#include <utf8proc.h>

#include "base/error.h"
#include "base/numbers.h"
#include "text/python_strings.h"
#include "text/utf8.h"

namespace chaski::tokenizer {
namespace {

constexpr std::size_t kMaxGraphemeBytes = 5;
/// Far above any published rule's, so that no file can make a text grow without bound.
constexpr std::size_t kMaxReplacementBytes = 256;

// A unit of the trie is a leaf with a value, or has a byte, a flag and the place of its children.
constexpr std::uint32_t kIsLeaf = 1U << 31, kHasLeaf = 1U << 8, kHasFarChildren = 1U << 9;

std::uint32_t children_of(std::uint32_t unit) {
  return unit >> 10 << ((unit & kHasFarChildren) != 0 ? 8 : 0);
}

/// `state` carries what the rules need to know of the characters before.
std::size_t grapheme_length(std::string_view text, utf8proc_int32_t& state) {
  std::size_t start = 0, end = text::character_length(text[0]);
  const auto at = [&](std::size_t offset) {
    return static_cast<utf8proc_int32_t>(text::first_character(text.substr(offset)));
  };
  while (end < text.size() && !utf8proc_grapheme_break_stateful(at(start), at(end), &state))
    start = std::exchange(end, end + text::character_length(text[end]));
  return end;
}

}  // namespace

CharacterMap::CharacterMap(std::string_view bytes, const std::string& source) {
  if (bytes.empty()) return;
  constexpr std::size_t kUnit = sizeof(std::uint32_t);
  const auto word_at = [&](std::size_t offset) {
    return load_unaligned<std::uint32_t>(reinterpret_cast<const std::byte*>(bytes.data()) + offset);
  };
  if (bytes.size() < kUnit || word_at(0) > bytes.size() - kUnit)
    fail("{}: its character map is cut short", source);
  units_.resize(word_at(0) / kUnit);
  for (std::size_t i = 0; i < units_.size(); ++i) units_[i] = word_at(kUnit * (i + 1));
  replacements_ = bytes.substr(kUnit + word_at(0));
  if (text::find_invalid_utf8(replacements_)) fail("{}: its character map is not UTF-8", source);
  for (const std::string_view replacement : text::split(replacements_, std::string_view("\0", 1))) {
    if (replacement.size() > kMaxReplacementBytes)
      fail("{}: a rule of its character map gives more than {} bytes", source,
           kMaxReplacementBytes);
  }
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  std::size_t place = units_.empty() ? 0 : children_of(units_[0]);
  for (const char letter : text) {
    const auto byte = static_cast<std::uint8_t>(letter);
    place ^= byte;
    if (byte == 0 || place >= units_.size() || (units_[place] & (kIsLeaf | 0xFF)) != byte) break;
    const std::uint32_t unit = units_[place];
    place ^= children_of(unit);
    if ((unit & kHasLeaf) == 0 || place >= units_.size()) continue;
    const std::size_t offset = units_[place] & ~kIsLeaf;
    if (offset >= replacements_.size() || text::is_continuation(replacements_[offset])) break;
    return std::string_view(&replacements_[offset]);
  }
  return std::nullopt;
}

std::string CharacterMap::apply(std::string_view text) const {
  std::string result;
  for (utf8proc_int32_t state = 0; !text.empty();) {
    std::string_view grapheme = text.substr(0, grapheme_length(text, state));
    text.remove_prefix(grapheme.size());
    if (const auto whole = grapheme.size() <= kMaxGraphemeBytes ? find(grapheme) : std::nullopt) {
      result += *whole;
      continue;
    }
    for (; !grapheme.empty(); grapheme.remove_prefix(text::character_length(grapheme[0]))) {
      const std::string_view character = grapheme.substr(0, text::character_length(grapheme[0]));
      result += find(character).value_or(character);
    }
  }
  return result;
}

}  // namespace chaski::tokenizer
