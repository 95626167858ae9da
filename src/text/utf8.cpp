#include "text/utf8.h"

namespace chaski::text {
namespace {

struct Sequence {
  enum class State { Whole, Unfinished, Invalid };

  State state;
  std::size_t length;
};

Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {Sequence::State::Whole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::State::Invalid, 1};
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const std::size_t length = character_length(bytes[0]);
  for (std::size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == bytes.size()) return {Sequence::State::Unfinished, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {Sequence::State::Invalid, i};
  }
  return {Sequence::State::Whole, length};
}

}  // namespace

std::optional<std::size_t> find_invalid_utf8(std::string_view bytes) {
  for (std::size_t offset = 0; offset < bytes.size();) {
    const Sequence sequence = first_sequence(bytes.substr(offset));
    if (sequence.state != Sequence::State::Whole) return offset;
    offset += sequence.length;
  }
  return std::nullopt;
}

std::string take_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const auto [state, length] = first_sequence(rest);
    if (state == Sequence::State::Unfinished) break;
    text += state == Sequence::State::Whole ? rest.substr(0, length) : kReplacementCharacter;
    rest.remove_prefix(length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace chaski::text
