#pragma once

#include "quant/tile.h"

// MXFP4 and NVFP4. Their codes are 4-bit floats, ±{0, 0.5, 1, 1.5, 2, 3, 4, 6}, and the levels are
// twice those, which are integers.
namespace chaski::quant {

inline constexpr std::array<std::uint8_t, 8> kFp4Magnitudes = {0, 1, 2, 3, 4, 6, 8, 12};

constexpr TileFormat fp4_format(int group, TileFormat::ByteScale byte_scale, float matrix_scale) {
  TileFormat format{.code_bits = 4,
                    .group = group,
                    .zero = kFp4Magnitudes.back(),
                    .table = std::array<std::uint8_t, 16>(),
                    .byte_scale = byte_scale,
                    .unit = matrix_scale / 2};
  for (int code = 0; const int magnitude : kFp4Magnitudes) {
    (*format.table)[code] = format.zero + magnitude;
    (*format.table)[8 + code++] = format.zero - magnitude;
  }
  return format;
}

constexpr TileFormat mxfp4_format() {
  return fp4_format(32, TileFormat::ByteScale::PowerOfTwo, 1);
}

constexpr TileFormat nvfp4_format(float matrix_scale = 1) {
  return fp4_format(16, TileFormat::ByteScale::Fp8, matrix_scale);
}

}  // namespace chaski::quant
