#include "quant/gguf_blocks.h"

namespace chaski::quant {
namespace {

/// The low nibbles of `Count` bytes are the first `Count` codes, and the high nibbles the next.
template <int Count>
void split_nibbles(const std::uint8_t* __restrict bytes, std::uint8_t* __restrict codes) {
  for (int i = 0; i < Count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[Count + i] = bytes[i] >> 4;
  }
}

/// Puts `Bits` more bits above the 4 that 32 codes already have.
template <int Bits>
void add_high_bits(const std::uint8_t* __restrict bytes, int shift,
                   std::uint8_t* __restrict codes) {
  for (int i = 0; i < 32; ++i) codes[i] |= (bytes[i] >> shift & ((1 << Bits) - 1)) << 4;
}

/// Twelve bytes hold eight 6-bit scales and eight 6-bit offsets.
void unpack_six_bit_factors(const std::uint8_t* bytes, Tile& tile) {
  for (int i = 0; i < 4; ++i) {
    tile.scales.fine[i] = bytes[i] & 63;
    tile.offsets.fine[i] = bytes[4 + i] & 63;
    tile.scales.fine[4 + i] = (bytes[8 + i] & 15) | (bytes[i] >> 6 << 4);
    tile.offsets.fine[4 + i] = (bytes[8 + i] >> 4) | (bytes[4 + i] >> 6 << 4);
  }
}

}  // namespace

// scale, 32 signed bytes
void decode_q8_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = load_unaligned<Half>(block);
  const auto values = load_unaligned<std::array<std::uint8_t, 32>>(block + 2);
  for (int i = 0; i < 32; ++i) tile.codes[32 * index + i] = values[i] ^ 0x80;
}

// scale, 32 nibbles
void decode_q4_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = load_unaligned<Half>(block);
  split_nibbles<16>(block + 2, &tile.codes[32 * index]);
}

// scale, minimum, 32 nibbles
void decode_q4_1(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = load_unaligned<Half>(block);
  tile.offsets.coarse[index].bits = load_unaligned<std::uint16_t>(block + 2) ^ 0x8000;
  split_nibbles<16>(block + 4, &tile.codes[32 * index]);
}

// scale, offset, 16 six-bit factors, 256 nibbles
void decode_q4_k(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = load_unaligned<Half>(block);
  tile.offsets.coarse[0] = load_unaligned<Half>(block + 2);
  unpack_six_bit_factors(block + 4, tile);
  for (int i = 0; i < 4; ++i) split_nibbles<32>(block + 16 + 32 * i, &tile.codes[64 * i]);
}

// 256 low nibbles, 256 high pairs of bits, 16 signed scales, scale
void decode_q6_k(const std::uint8_t* block, int /*index*/, Tile& tile) {
  for (int half = 0; half < 2; ++half) {
    std::uint8_t* codes = &tile.codes[128 * half];
    split_nibbles<64>(block + 64 * half, codes);
    for (int i = 0; i < 4; ++i) add_high_bits<2>(block + 128 + 32 * half, 2 * i, codes + 32 * i);
  }
  tile.scales.fine = load_unaligned<decltype(tile.scales.fine)>(block + 192);
  tile.scales.coarse[0] = load_unaligned<Half>(block + 208);
}

}  // namespace chaski::quant
