#pragma once

#include <cstdint>

#include "quant/tile.h"

// GGUF's block types; see Format.
namespace chaski::quant {

using DecodeBlock = void(const std::uint8_t* block, int index, Tile& tile);
DecodeBlock decode_q8_0, decode_q4_0, decode_q4_1, decode_q5_0, decode_q5_1;
DecodeBlock decode_q2_k, decode_q3_k, decode_q4_k, decode_q5_k, decode_q6_k, decode_iq4_xs;
DecodeBlock decode_iq2_xxs, decode_iq2_xs, decode_iq2_s, decode_iq3_xxs, decode_iq3_s;

using EncodeBlock = void(const float* weights, std::uint8_t* block);
EncodeBlock encode_q8_0, encode_q4_0, encode_q5_0, encode_q4_k, encode_q6_k;

inline float half_at(const std::uint8_t* bytes) {
  return to_float(load_unaligned<Half>(bytes));
}

}  // namespace chaski::quant
