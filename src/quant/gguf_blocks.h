#pragma once

#include <cstdint>

#include "quant/tile.h"

namespace chaski::quant {

// The decoders of GGUF's block types; see Format::decode_block.

void decode_q8_0(const std::uint8_t* block, int index, Tile& tile);
void decode_q4_0(const std::uint8_t* block, int index, Tile& tile);
void decode_q4_1(const std::uint8_t* block, int index, Tile& tile);
void decode_q4_k(const std::uint8_t* block, int index, Tile& tile);
void decode_q6_k(const std::uint8_t* block, int index, Tile& tile);

}  // namespace chaski::quant
