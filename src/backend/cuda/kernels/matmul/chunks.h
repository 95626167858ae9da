#pragma once

#include "backend/cuda/kernels/levels.h"
#include "backend/cuda/kernels/runs.h"

// How a warp brings a chunk of any tiles to a slot of shared memory, and from there to registers.
namespace chaski::backend::cuda {

inline constexpr int kLineBytes = sizeof(ptx::Words);
/// Codes of 8 bits, and a line of factors for each lane.
inline constexpr int kLargestSlotBytes = chunk_code_bytes(8) + kLanes * kLineBytes;

/// A lane's weights in one chunk, as pairs: [row][half of its 16 columns].
using LaneWeights = std::array<std::array<ptx::Words, 2>, 2>;

/// A lane copies up to two lines of codes and one of factors, or four lines of floats.
class StripFetcher {
 public:
  CHASKI_DEVICE StripFetcher(const Tiles& tiles, int row)
      : codes_(tiles.codes + tiles.code_bytes(row)), factors_(tiles.factors_at(row, 0)) {
    const TileLayout& layout = tiles.layout;
    codes_ += layout.code_bits >= 8 ? (lane() / 4 * 2 * tiles.stride + lane() % 4 * kLaneColumns) *
                                          (layout.code_bits / 8)
                                    : lane() * kLineBytes;
    const int line = chunk_code_bytes(layout.code_bits) + lane() * kLineBytes;
    int offset = 0;
#pragma unroll
    for (const TileLayout::Array& array : layout.arrays) {
      if (line < array.in_slot) continue;
      offset = array.in_tile + line - array.in_slot;
      group_bytes_ = array.by_group ? kStripRows * array.bytes : 0;
    }
    factors_ += offset;
  }

  /// `tiles` need only have the sizes of this strip's.
  CHASKI_DEVICE void fetch(const Tiles& tiles, unsigned chunk, std::byte* slot) const {
    constexpr int kWarpBytes = kLanes * kLineBytes;
    const TileLayout& layout = tiles.layout;
    if (layout.codes == TileLayout::Codes::Floats) {
#pragma unroll
      for (int line = 0; line < 4; ++line) {
        ptx::copy_async(slot + line * kWarpBytes + lane() * kLineBytes,
                        codes_ + (line / 2 * tiles.stride + chunk * kChunkColumns) * sizeof(Half) +
                            line % 2 * kLineBytes,
                        true);
      }
      return;
    }
    const bool has_bytes = layout.code_bits == 8;
    const int code_bytes = chunk_code_bytes(layout.code_bits);
    const std::byte* codes = codes_ + chunk * (has_bytes ? kChunkColumns : code_bytes);
    const int own = lane() * kLineBytes;
    if (own < code_bytes) ptx::copy_async(slot + own, codes, true);
    if (own + kWarpBytes < code_bytes)
      ptx::copy_async(slot + own + kWarpBytes, codes + (has_bytes ? tiles.stride : kWarpBytes),
                      true);
    if (own + code_bytes >= layout.slot_bytes) return;
    const unsigned group = chunk % kChunksPerTile * kChunkColumns >> layout.group_shift;
    ptx::copy_async(
        slot + own + code_bytes,
        factors_ + (chunk / kChunksPerTile * layout.factor_bytes + group * group_bytes_), true);
  }

 private:
  const std::byte* codes_;
  const std::byte* factors_;
  int group_bytes_ = 0;
};

/// Unpacks `Strips` neighbouring slots. Only here does the format choose among instructions.
template <typename T, int Strips>
class ChunkUnpacker {
 public:
  using Weights = std::array<LaneWeights, Strips>;

  /// `units` take the place of the layout's own.
  CHASKI_DEVICE ChunkUnpacker(const TileLayout& layout, const Floats<Strips>& units)
      : layout_(layout), units_(units) {
    const int group = lane() % 4 * kLaneColumns >> layout.group_shift;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const TileLayout::Array& array = layout.arrays[i];
      places_[i] = array.in_slot +
                   ((array.by_group ? group * kStripRows : 0) + lane() / 4 * 2) * array.bytes;
    }
  }

  CHASKI_DEVICE Weights unpack(const std::byte* slots) const {
    using Codes = TileLayout::Codes;
    if (layout_.codes == Codes::Floats) return read_floats(slots);
    std::array<Factors, Strips> factors;
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip)
      factors[strip] = read_factors(slots + strip * layout_.slot_bytes, units_[strip]);
    const int bits = layout_.code_bits;
    if (layout_.codes == Codes::Integers) {
      if (bits == 4) return unpack<4, IntegerLevels<T, 4>>(slots, factors);
      if (bits == 8) return unpack<8, IntegerLevels<T, 8>>(slots, factors);
      if (bits == 6) return unpack<6, IntegerLevels<T, 6>>(slots, factors);
      if (bits == 5) return unpack<5, IntegerLevels<T, 5>>(slots, factors);
      if (bits == 3) return unpack<3, IntegerLevels<T, 3>>(slots, factors);
      return unpack<2, IntegerLevels<T, 2>>(slots, factors);
    }
    if (layout_.codes == Codes::Fp8) return unpack<8, Fp8Levels<T>>(slots, factors);
    if (bits == 4) return unpack<4, IntegerLevels<T, 8>, true>(slots, factors);
    if (bits == 3) return unpack<3, IntegerLevels<T, 8>, true>(slots, factors);
    return unpack<2, IntegerLevels<T, 8>, true>(slots, factors);
  }

 private:
  using Index = quant::FactorArray::Index;

  /// Of the lane's two rows: weight = scale × level − offset.
  struct Factors {
    Floats<2> scales, offsets;
  };

  CHASKI_DEVICE bool has(Index array) const { return layout_.arrays[array].bytes != 0; }

  CHASKI_DEVICE Floats<2> coarse(const std::byte* slot, Index array) const {
    const std::byte* place = slot + places_[array];
    if (layout_.arrays[array].bytes == sizeof(float))
      return std::bit_cast<Floats<2>>(*reinterpret_cast<const std::uint64_t*>(place));
    const auto pair = *reinterpret_cast<const std::uint32_t*>(place);
    return {ptx::widen({static_cast<std::uint16_t>(pair)}),
            ptx::widen({static_cast<std::uint16_t>(pair >> 16)})};
  }

  CHASKI_DEVICE Floats<2> times_fine(const Floats<2>& values, const std::byte* slot,
                                     Index array) const {
    if (!has(array)) return values;
    const auto* fine = reinterpret_cast<const std::int8_t*>(slot + places_[array]);
    return {values[0] * to_float(fine[0]), values[1] * to_float(fine[1])};
  }

  CHASKI_DEVICE Weights read_floats(const std::byte* slots) const {
    Weights weights;
#pragma unroll
    for (int line = 0; line < 4 * Strips; ++line)
      weights[line / 4][line / 2 % 2][line % 2] =
          ptx::load(slots + (line * kLanes + lane()) * kLineBytes);
    return weights;
  }

  CHASKI_DEVICE Factors read_factors(const std::byte* slot, float unit) const {
    using enum quant::FactorArray::Index;
    if (!has(CoarseScales)) {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(slot + places_[FineScales]);
      return {{unit * byte_scale(layout_.byte_scale, bytes[0]),
               unit * byte_scale(layout_.byte_scale, bytes[1])}};
    }
    Factors factors{times_fine(coarse(slot, CoarseScales), slot, FineScales)};
    if (has(CoarseOffsets) || has(FineOffsets)) {
      factors.offsets = times_fine(
          has(CoarseOffsets) ? coarse(slot, CoarseOffsets) : factors.scales, slot, FineOffsets);
    }
    return factors;
  }

  template <int Bits>
  static CHASKI_DEVICE std::array<std::uint32_t, Bits> read_words(const std::byte* slot) {
    std::array<std::uint32_t, Bits> words;
#pragma unroll
    for (int word = 0; word < Bits; ++word) {
      const std::byte* place = slot + word_offset(Bits, word, lane());
      if (word >= Bits / 4 * 4) {
        words[word] = *reinterpret_cast<const std::uint32_t*>(place);
      } else if (word % 4 == 0) {
        const ptx::Words line = ptx::load(place);
#pragma unroll
        for (int i = 0; i < 4; ++i) words[(word + i) % Bits] = line[i];
      }
    }
    return words;
  }

  template <int Bits, typename Levels, bool HasTable = false>
  CHASKI_DEVICE Weights unpack(const std::byte* slots,
                               const std::array<Factors, Strips>& factors) const {
    Weights weights;
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
      const auto words = read_words<Bits>(slots + strip * layout_.slot_bytes);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float scale = factors[strip].scales[row];
        const float middle = scale * (Levels::kMiddle - static_cast<float>(layout_.zero)) -
                             factors[strip].offsets[row];
        const std::uint32_t units = ptx::pack<T>(scale * Levels::kUnit, scale * Levels::kUnit);
        const std::uint32_t middles = ptx::pack<T>(middle, middle);
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          std::uint32_t codes = 0;
#pragma unroll
          for (int i = 0; i < quant::kMaxFields; ++i) {
            const quant::Field field = quant::field_of(Bits, 4 * row + index, i);
            codes |= field.unpacked(words[field.word]);
          }
          const TwoPairs levels =
              Levels::of(HasTable ? look_up<Bits>(layout_.table, codes) : codes);
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            weights[strip][row][index / 2][index % 2 * 2 + i] =
                ptx::multiply_add_pair<T>(levels[i], units, middles);
          }
        }
      }
    }
    return weights;
  }

  const TileLayout& layout_;
  Floats<Strips> units_;
  std::array<int, 4> places_;  ///< of the lane's factors in a slot
};

}  // namespace chaski::backend::cuda
