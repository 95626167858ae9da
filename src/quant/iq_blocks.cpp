#include <bit>

#include "quant/gguf_blocks.h"
#include "quant/iq_codebooks.h"

// A code is the index of a magnitude, with the sign in the bit above it.
namespace chaski::quant {
namespace {

/// Seven signs are stored, and the eighth makes their number even.
unsigned with_parity(unsigned bits) {
  return (bits & 127) | (std::popcount(bits & 127) & 1) << 7;
}

template <int Bits>
void write_eight(unsigned magnitudes, unsigned signs, std::uint8_t* codes) {
  for (int i = 0; i < 8; ++i) {
    codes[i] = (magnitudes >> Bits * i & ((1 << Bits) - 1)) | (signs >> i & 1) << Bits;
  }
}

/// Stored scales mean s + 1/2.
std::int8_t doubled(unsigned scale) {
  return static_cast<std::int8_t>(2 * scale + 1);
}

void read_nibble_scales(const std::uint8_t* bytes, int count, Tile& tile) {
  for (int i = 0; i < count; ++i) tile.scales.fine[i] = doubled(bytes[i / 2] >> i % 2 * 4 & 15);
}

}  // namespace

// scale; for each 32 weights, four entries and a word of four sets of signs and a scale
void decode_iq2_xxs(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block) / 8;
  for (int eight = 0; eight < 32; ++eight) {
    const std::uint8_t* group = block + 2 + eight / 4 * 8;
    const auto word = load_unaligned<std::uint32_t>(group + 4);
    tile.scales.fine[eight / 4] = doubled(word >> 28);
    write_eight<2>(kIq2XxsCodebook[group[eight % 4]], with_parity(word >> eight % 4 * 7),
                   &tile.codes[8 * eight]);
  }
}

// scale, 32 words of a 9-bit entry and signs, 16 scales
void decode_iq2_xs(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block) / 8;
  read_nibble_scales(block + 66, 16, tile);
  for (int eight = 0; eight < 32; ++eight) {
    const auto word = load_unaligned<std::uint16_t>(block + 2 + 2 * eight);
    write_eight<2>(kIq2XsCodebook[word & 511], with_parity(word >> 9), &tile.codes[8 * eight]);
  }
}

// scale, 32 entries' low bytes, 256 signs, the entries' two high bits, 16 scales
void decode_iq2_s(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block) / 8;
  read_nibble_scales(block + 74, 16, tile);
  for (int eight = 0; eight < 32; ++eight) {
    const int entry = block[2 + eight] | (block[66 + eight / 4] >> eight % 4 * 2 & 3) << 8;
    write_eight<2>(kIq2SCodebook[entry], block[34 + eight], &tile.codes[8 * eight]);
  }
}

// scale, 64 entries, 8 words of four sets of signs and a scale
void decode_iq3_xxs(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block) / 4;
  for (int eight = 0; eight < 32; ++eight) {
    const auto word = load_unaligned<std::uint32_t>(block + 66 + eight / 4 * 4);
    tile.scales.fine[eight / 4] = doubled(word >> 28);
    write_eight<3>(
        kIq3XxsCodebook[block[2 + 2 * eight]] | kIq3XxsCodebook[block[3 + 2 * eight]] << 12,
        with_parity(word >> eight % 4 * 7), &tile.codes[8 * eight]);
  }
}

// scale, 64 entries' low bytes, their high bits, 256 signs, 8 scales
void decode_iq3_s(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block);
  read_nibble_scales(block + 106, 8, tile);
  const auto entry = [&](int i) {
    return kIq3SCodebook[block[2 + i] | (block[66 + i / 8] >> i % 8 & 1) << 8];
  };
  for (int eight = 0; eight < 32; ++eight) {
    write_eight<3>(entry(2 * eight) | entry(2 * eight + 1) << 12, block[74 + eight],
                   &tile.codes[8 * eight]);
  }
}

// scale, 32 entries' low bytes; for each 32 weights, a word of their high bits, a scale and the
// sign of the eighth that is added to each weight
void decode_iq1_s(const std::uint8_t* block, int /*index*/, Tile& tile) {
  tile.scales.coarse[0] = half_at(block);
  tile.offsets.coarse[0] = half_at(block) / 8;
  for (int eight = 0; eight < 32; ++eight) {
    const auto word = load_unaligned<std::uint16_t>(block + 34 + eight / 4 * 2);
    const std::int8_t scale = tile.scales.fine[eight / 4] = doubled(word >> 12 & 7);
    tile.offsets.fine[eight / 4] = static_cast<std::int8_t>(word >> 15 != 0 ? scale : -scale);
    write_eight<2>(kIq1Codebook[block[2 + eight] | (word >> eight % 4 * 3 & 7) << 8], 0,
                   &tile.codes[8 * eight]);
  }
}

// 32 entries' low bytes, a nibble for each with its high bits and the sign of its added eighth, and
// four words of four scales and a nibble of the block's scale
void decode_iq1_m(const std::uint8_t* block, int /*index*/, Tile& tile) {
  // In eighths, -1, 0 and 1 become -7, 1 and 9, or else -9, -1 and 7.
  constexpr std::uint8_t kCodes[2][3] = {{5, 0, 2}, {6, 4, 1}};
  const auto words = load_unaligned<std::array<std::uint16_t, 4>>(block + 48);
  unsigned scale = 0;
  for (int i = 0; i < 4; ++i) scale |= words[i] >> 12 << 4 * i;
  tile.scales.coarse[0] = to_float(Half{static_cast<std::uint16_t>(scale)}) / 8;
  for (int i = 0; i < 16; ++i) tile.scales.fine[i] = doubled(words[i / 4] >> i % 4 * 3 & 7);
  for (int eight = 0; eight < 32; ++eight) {
    const int nibble = block[32 + eight / 2] >> eight % 2 * 4 & 15;
    const unsigned entry = kIq1Codebook[block[eight] | (nibble & 7) << 8];
    for (int i = 0; i < 8; ++i) tile.codes[8 * eight + i] = kCodes[nibble >> 3][entry >> 2 * i & 3];
  }
}

}  // namespace chaski::quant
