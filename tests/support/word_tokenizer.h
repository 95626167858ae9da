#pragma once

#include <string>
#include <vector>

#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/readers.h"

namespace chaski::testing {

/// A SentencePiece vocabulary of the 256 bytes, then "</s>", then `words`.
inline tokenizer::Tokenizer word_tokenizer(const std::vector<std::string>& words) {
  tokenizer::Tokenizer::Definition definition("the test vocabulary");
  tokenizer::use_space_markers(true, false, definition);
  for (int byte = 0; byte < 256; ++byte) {
    add_piece(tokenizer::byte_token(byte), 0, tokenizer::PieceKind::Byte, definition);
  }
  add_piece("</s>", 0, tokenizer::PieceKind::Control, definition);
  for (const std::string& word : words)
    add_piece(word, 0, tokenizer::PieceKind::Normal, definition);
  return tokenizer::Tokenizer(std::move(definition));
}

}  // namespace chaski::testing
