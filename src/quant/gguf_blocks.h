#pragma once

#include <cstdint>

#include "quant/tile.h"

// GGUF's block types; see Format.
namespace chaski::quant {

using DecodeBlock = void(const std::uint8_t* block, int index, Tile& tile);
DecodeBlock decode_q8_0, decode_q4_0, decode_q4_1, decode_q5_0, decode_q5_1;
DecodeBlock decode_q2_k, decode_q3_k, decode_q4_k, decode_q5_k, decode_q6_k, decode_iq4_xs;
DecodeBlock decode_iq2_xxs, decode_iq2_xs, decode_iq2_s, decode_iq3_xxs, decode_iq3_s;
DecodeBlock decode_iq1_s, decode_iq1_m, decode_tq1_0, decode_tq2_0, decode_q1_0, decode_q2_0;
DecodeBlock decode_mxfp4, decode_nvfp4;

using EncodeBlock = void(const float* weights, std::uint8_t* block);
EncodeBlock encode_q8_0, encode_q4_0, encode_q5_0, encode_q4_k, encode_q6_k, encode_mxfp4;

inline float half_at(const std::uint8_t* bytes) {
  return to_float(load_unaligned<Half>(bytes));
}

}  // namespace chaski::quant
