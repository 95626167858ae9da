#include <algorithm>
#include <cmath>
#include <span>

#include "quant/fp4.h"
#include "quant/gguf_blocks.h"
#include "quant/narrowing.h"
#include "quant/rounding.h"

namespace chaski::quant {
namespace {

using Codes = std::array<std::uint8_t, kTileWidth>;

float store_half(float value, std::uint8_t* bytes) {
  store_unaligned(bytes, narrow_scale(value));
  return half_at(bytes);
}

void join_nibbles(const std::uint8_t* codes, int count, std::uint8_t* bytes) {
  for (int i = 0; i < count; ++i) bytes[i] = (codes[i] & 15) | (codes[count + i] & 15) << 4;
}

/// A block of 32 with one scale, which it stores.
Codes round_block(const float* weights, int bits, std::uint8_t* block) {
  const GroupRounder group({weights, 32}, bits);
  Codes codes{};
  group.round({store_half(group.best_centred(true).scale, block), 0, 1 << (bits - 1)},
              codes.data());
  return codes;
}

/// The small integer, of the nearest three, whose `error` is least.
template <typename Error>
int best_multiple(float value, float unit, int lowest, int highest, const Error& error) {
  const int nearest = nearest_int(unit == 0 ? 0 : value / unit, lowest, highest);
  return std::min({nearest, std::max(nearest - 1, lowest), std::min(nearest + 1, highest)},
                  [&](int a, int b) { return error(a) < error(b); });
}

}  // namespace

void encode_q8_0(const float* weights, std::uint8_t* block) {
  const Codes codes = round_block(weights, 8, block);
  for (int i = 0; i < 32; ++i) block[2 + i] = codes[i] ^ 0x80;
}

void encode_q4_0(const float* weights, std::uint8_t* block) {
  join_nibbles(round_block(weights, 4, block).data(), 16, block + 2);
}

void encode_q5_0(const float* weights, std::uint8_t* block) {
  const Codes codes = round_block(weights, 5, block);
  std::uint32_t high = 0;
  for (int i = 0; i < 32; ++i) high |= static_cast<std::uint32_t>(codes[i] >> 4) << i;
  store_unaligned(block + 2, high);
  join_nibbles(codes.data(), 16, block + 6);
}

void encode_q4_k(const float* weights, std::uint8_t* block) {
  std::array<Grid, 8> ideal;
  for (int g = 0; g < 8; ++g) ideal[g] = GroupRounder({weights + 32 * g, 32}, 4).best_shifted();
  const float scale_unit = store_half(std::ranges::max(ideal, {}, &Grid::scale).scale / 63, block);
  const float offset_unit =
      store_half(std::ranges::max(ideal, {}, &Grid::offset).offset / 63, block + 2);

  Codes codes{};
  std::array<int, 8> scales{};
  std::array<int, 8> offsets{};
  for (int g = 0; g < 8; ++g) {
    const GroupRounder group({weights + 32 * g, 32}, 4);
    const auto grid = [&](int scale, int offset) {
      return Grid{scale_unit * scale, offset_unit * offset};
    };
    const auto offset_for = [&](int scale) {
      return best_multiple(ideal[g].offset, offset_unit, 0, 63,
                           [&](int offset) { return group.error(grid(scale, offset)); });
    };
    scales[g] = best_multiple(ideal[g].scale, scale_unit, 0, 63, [&](int scale) {
      return group.error(grid(scale, offset_for(scale)));
    });
    offsets[g] = offset_for(scales[g]);
    group.round(grid(scales[g], offsets[g]), &codes[32 * g]);
  }
  for (int i = 0; i < 4; ++i) {
    block[4 + i] = scales[i] | scales[4 + i] >> 4 << 6;
    block[8 + i] = offsets[i] | offsets[4 + i] >> 4 << 6;
    block[12 + i] = (scales[4 + i] & 15) | (offsets[4 + i] & 15) << 4;
    join_nibbles(&codes[64 * i], 32, block + 16 + 32 * i);
  }
}

void encode_q6_k(const float* weights, std::uint8_t* block) {
  std::array<float, 16> ideal{};
  for (int g = 0; g < 16; ++g)
    ideal[g] = GroupRounder({weights + 16 * g, 16}, 6).best_centred(true).scale;
  const float farthest = std::ranges::max(ideal, {}, [](float scale) { return std::abs(scale); });
  const float unit = store_half(farthest / -128, block + 208);

  Codes codes{};
  for (int g = 0; g < 16; ++g) {
    const GroupRounder group({weights + 16 * g, 16}, 6);
    const auto grid = [&](int scale) { return Grid{unit * scale, 0, 32}; };
    const int scale = best_multiple(ideal[g], unit, -128, 127,
                                    [&](int tried) { return group.error(grid(tried)); });
    block[192 + g] = scale;
    group.round(grid(scale), &codes[16 * g]);
  }
  for (int half = 0; half < 2; ++half) {
    const std::uint8_t* own = &codes[128 * half];
    join_nibbles(own, 64, block + 64 * half);
    for (int i = 0; i < 32; ++i) {
      block[128 + 32 * half + i] =
          own[i] >> 4 | own[32 + i] >> 4 << 2 | own[64 + i] >> 4 << 4 | own[96 + i] >> 4 << 6;
    }
  }
}

// The largest weight gets one of the two largest magnitudes, so MXFP4's own values come back
// exactly.
void encode_mxfp4(const float* weights, std::uint8_t* block) {
  float peak = 0;
  for (int i = 0; i < 32; ++i) peak = std::max(peak, std::abs(weights[i]));
  const int exponent = peak == 0 ? 1 : std::max(1, std::ilogb(peak) + 125);
  Codes codes{};
  for (int i = 0; i < 32; ++i) {
    const float wanted = std::ldexp(std::abs(weights[i]), 128 - exponent);
    const auto distance = [wanted](float magnitude) { return std::abs(magnitude - wanted); };
    const auto nearest = std::ranges::min_element(kFp4Magnitudes, {}, distance);
    codes[i] = (nearest - kFp4Magnitudes.begin()) | (weights[i] < 0 ? 8 : 0);
  }
  block[0] = exponent;
  join_nibbles(codes.data(), 16, block + 1);
}

}  // namespace chaski::quant
