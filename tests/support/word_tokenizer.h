#pragma once

#include <string>
#include <vector>

#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/readers.h"

namespace chaski::testing {

/// A SentencePiece vocabulary of the 256 bytes, then "</s>", then `words`.
inline text::Tokenizer word_tokenizer(const std::vector<std::string>& words) {
  text::Tokenizer::Definition definition("the test vocabulary");
  text::use_space_markers(true, false, definition);
  for (int byte = 0; byte < 256; ++byte) {
    add_piece(text::byte_token(byte), 0, text::PieceKind::Byte, definition);
  }
  add_piece("</s>", 0, text::PieceKind::Control, definition);
  for (const std::string& word : words) add_piece(word, 0, text::PieceKind::Normal, definition);
  return text::Tokenizer(std::move(definition));
}

}  // namespace chaski::testing
