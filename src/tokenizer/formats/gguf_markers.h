#pragma once

#include <string_view>
#include <vector>

#include "base/json.h"
#include "tokenizer/formats/readers.h"

// GGUF converters often record only one of a model's end tokens, and type some markers as ordinary
// tokens. llama.cpp therefore knows the markers by their spellings, and so do we.
namespace chaski::tokenizer {

/// `kind`, or Control for a marker that would otherwise not be found in text.
PieceKind corrected_kind(std::string_view spelling, PieceKind kind, bool byte_level);

/// The tokens that are spelled as the end of a turn, a text or a filled-in middle.
std::vector<TokenId> find_end_markers(const Fields& metadata);

}  // namespace chaski::tokenizer
