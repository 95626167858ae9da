#include "tokenizer/token_decoder.h"

#include "tokenizer/byte_spelling.h"

namespace chaski::tokenizer {

std::string TokenDecoder::bytes_of(const Vocabulary::Entry& entry) const {
  if (entry.spelling.empty()) return {};
  if (const auto byte = byte_in_token(entry.spelling); byte && byte_tokens) return {*byte};
  std::string bytes = space_before_each ? " " + entry.spelling : entry.spelling;
  for (const text::Replace& step : replacements)
    bytes = step.pattern.replace(bytes, step.replacement);
  // An added token is written as plain text, even when all its characters are in the alphabet.
  if (byte_level && entry.mergeable) return from_byte_level(bytes).value_or(bytes);
  return bytes;
}

}  // namespace chaski::tokenizer
