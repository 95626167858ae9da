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

/// 16 nibble pairs after a word of 32 fifth bits.
void read_five_bit_codes(const std::uint8_t* bytes, std::uint8_t* codes) {
  const auto high = load_unaligned<std::uint32_t>(bytes);
  split_nibbles<16>(bytes + 4, codes);
  for (int i = 0; i < 32; ++i) codes[i] |= (high >> i & 1) << 4;
}

/// Each 32 bytes hold four runs of 32 codes.
void read_two_bit_codes(const std::uint8_t* __restrict bytes, std::uint8_t* __restrict codes) {
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) codes[32 * run + i] = bytes[run / 4 * 32 + i] >> run % 4 * 2 & 3;
  }
}

}  // namespace

// scale, 32 signed bytes
void decode_q8_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  const auto values = load_unaligned<std::array<std::uint8_t, 32>>(block + 2);
  for (int i = 0; i < 32; ++i) tile.codes[32 * index + i] = values[i] ^ 0x80;
}

// scale, 32 nibbles
void decode_q4_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  split_nibbles<16>(block + 2, &tile.codes[32 * index]);
}

// scale, minimum, 32 nibbles
void decode_q4_1(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  tile.offsets.coarse[index] = -half_at(block + 2);
  split_nibbles<16>(block + 4, &tile.codes[32 * index]);
}

// scale, offset, 16 six-bit factors, 256 nibbles
void decode_q4_k(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block);
  tile.offsets.coarse[0] = half_at(block + 2);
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
  tile.scales.coarse[0] = half_at(block + 208);
}

// scale, 32 high bits, 32 nibbles
void decode_q5_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  read_five_bit_codes(block + 2, &tile.codes[32 * index]);
}

// scale, minimum, 32 high bits, 32 nibbles
void decode_q5_1(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  tile.offsets.coarse[index] = -half_at(block + 2);
  read_five_bit_codes(block + 4, &tile.codes[32 * index]);
}

// 16 nibble pairs of a scale and an offset, 256 codes, scale, offset
void decode_q2_k(const std::uint8_t* block, int /*index*/, Tile& tile) {
  for (int i = 0; i < 16; ++i) {
    tile.scales.fine[i] = block[i] & 15;
    tile.offsets.fine[i] = block[i] >> 4;
  }
  read_two_bit_codes(block + 16, tile.codes.data());
  tile.scales.coarse[0] = half_at(block + 80);
  tile.offsets.coarse[0] = half_at(block + 82);
}

// 256 high bits, 256 low pairs of bits, 16 six-bit scales, scale
void decode_q3_k(const std::uint8_t* block, int /*index*/, Tile& tile) {
  read_two_bit_codes(block + 32, tile.codes.data());
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) tile.codes[32 * run + i] |= (block[i] >> run & 1) << 2;
  }
  for (int i = 0; i < 16; ++i) {
    tile.scales.fine[i] =
        ((block[96 + i % 8] >> i / 8 * 4 & 15) | (block[104 + i % 4] >> i / 4 * 2 & 3) << 4) - 32;
  }
  tile.scales.coarse[0] = half_at(block + 108);
}

// scale, offset, 16 six-bit factors, 256 high bits, 256 nibbles
void decode_q5_k(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block);
  tile.offsets.coarse[0] = half_at(block + 2);
  unpack_six_bit_factors(block + 4, tile);
  for (int i = 0; i < 4; ++i) split_nibbles<32>(block + 48 + 32 * i, &tile.codes[64 * i]);
  for (int run = 0; run < 8; ++run) add_high_bits<1>(block + 16, run, &tile.codes[32 * run]);
}

// scale, 8 scales' high pairs of bits and then their nibbles, 256 nibbles
void decode_iq4_xs(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block);
  for (int i = 0; i < 8; ++i) {
    tile.scales.fine[i] =
        ((block[4 + i / 2] >> i % 2 * 4 & 15) | (block[2 + i / 4] >> i % 4 * 2 & 3) << 4) - 32;
    split_nibbles<16>(block + 8 + 16 * i, &tile.codes[32 * i]);
  }
}

// 52 bytes of five base-3 digits each (the last four bytes have four), scale
void decode_tq1_0(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block + 52);
  std::uint8_t* code = tile.codes.data();
  for (const auto& [bytes, digits] : {std::pair(32, 5), {16, 5}, {4, 4}}) {
    // A byte is a fraction of 256, so tripling it brings the next digit to the top.
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = 0; i < bytes; ++i) *code++ = (block[i] * power & 255) * 3 >> 8;
    }
    block += bytes;
  }
}

// 256 codes, scale
void decode_tq2_0(const std::uint8_t* block, int /*index*/, Tile& tile) {
  read_two_bit_codes(block, tile.codes.data());
  tile.scales.coarse[0] = half_at(block + 64);
}

// scale, 128 signs
void decode_q1_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  for (int i = 0; i < 128; ++i) tile.codes[128 * index + i] = 2 * (block[2 + i / 8] >> i % 8 & 1);
}

// scale, 64 codes in their order
void decode_q2_0(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.coarse[index] = half_at(block);
  for (int i = 0; i < 64; ++i) tile.codes[64 * index + i] = block[2 + i / 4] >> i % 4 * 2 & 3;
}

// exponent, 32 nibbles
void decode_mxfp4(const std::uint8_t* block, int index, Tile& tile) {
  tile.scales.fine[index] = static_cast<std::int8_t>(block[0]);
  split_nibbles<16>(block + 1, &tile.codes[32 * index]);
}

// 4 unsigned Float8 scales, of which NaN means 0; 16 nibbles for each
void decode_nvfp4(const std::uint8_t* block, int index, Tile& tile) {
  for (int i = 0; i < 4; ++i) {
    tile.scales.fine[4 * index + i] = static_cast<std::int8_t>((block[i] & 127) % 127);
    split_nibbles<8>(block + 4 + 8 * i, &tile.codes[64 * index + 16 * i]);
  }
}

}  // namespace chaski::quant
