#pragma once

#include "backend/cuda/kernels/runs.h"

// The 4-bit formats that have a matmul of their own. Each says how a word of codes becomes floats,
// and how the factors of a lane's two rows turn sums of those floats into sums of weights.
namespace chaski::backend::cuda {

/// A group adds `scale` × Σ float × input + `shift` × Σ input.
struct GroupFactors {
  Floats<2> scales, shifts;
};

/// A lane's factors in one tile of a strip, for a format like `Format::format()`. Their places are
/// constants, which keeps addresses out of the inner loop.
template <typename Format>
class FactorReader {
 public:
  CHASKI_DEVICE explicit FactorReader(const std::byte* tile)
      : coarse_(tile + lane_offset<quant::FactorArray::CoarseScales>()),
        fine_(tile + lane_offset<quant::FactorArray::FineScales>()) {}

  CHASKI_DEVICE void advance(int bytes) {
    coarse_ += bytes;
    fine_ += bytes;
  }

  /// The factors of the lane's two rows, as one `Pair`.
  template <typename Pair, quant::FactorArray::Index Array>
  CHASKI_DEVICE Pair load(int chunk) const {
    constexpr TileLayout::Array kArray = layout_of(Format::format()).arrays[Array];
    const int group = kArray.by_group ? chunk * kChunkColumns / kGroup : 0;
    const std::byte* own = kArray.bytes == 1 ? fine_ : coarse_;
    return *reinterpret_cast<const Pair*>(own + kArray.in_tile + group * kStripRows * kArray.bytes);
  }

 private:
  static constexpr int kGroup = Format::format().group;

  template <quant::FactorArray::Index Array>
  static CHASKI_DEVICE int lane_offset() {
    constexpr TileLayout::Array kArray = layout_of(Format::format()).arrays[Array];
    constexpr bool kIsFine = Array == quant::FactorArray::FineScales;
    const int group = kIsFine || kArray.by_group ? lane() % 4 * kLaneColumns / kGroup : 0;
    return (group * kStripRows + lane() / 4 * 2) * (kIsFine ? 1 : kArray.bytes);
  }

  const std::byte* coarse_;
  const std::byte* fine_;
};

CHASKI_DEVICE Floats<2> widen_pair(std::uint32_t halves) {
  return {widen(FloatType::F16, halves), widen(FloatType::F16, halves >> 16)};
}
CHASKI_DEVICE Floats<2> widen_pair(std::uint64_t floats) {
  return std::bit_cast<Floats<2>>(floats);
}
CHASKI_DEVICE Floats<2> widen_bytes(std::uint32_t bytes) {
  return {to_float(static_cast<std::int8_t>(bytes)),
          to_float(static_cast<std::int8_t>(bytes >> 8))};
}

/// A code becomes the low digits of a float, whose value is then kBase more.
template <typename T>
struct IntegerNibbles {
  static constexpr bool kHasShifts = true;
  static constexpr int kLowestBit = std::is_same_v<T, Half> ? 4 : 0;
  static constexpr float kBase = std::is_same_v<T, Half> ? 64 : 128;

  /// Of the nibbles at bit `first` in both halves of the word.
  static CHASKI_DEVICE std::uint32_t pair(std::uint32_t word, int first) {
    constexpr std::uint32_t kBases = from_float<T>(kBase).bits * 0x10001U;
    return ptx::and_or(
        first >= kLowestBit ? word >> (first - kLowestBit) : word << (kLowestBit - first),
        0x000F000FU << kLowestBit, kBases);
  }
};

/// GPTQ, AWQ, W4A16 and Q4_0: a scale for each group, and perhaps a zero point. `Scales` holds two.
template <typename T, typename Scales, int Group>
struct FlatNibbles : IntegerNibbles<T> {
  static constexpr quant::TileFormat format() {
    return {.code_bits = 4,
            .group = Group,
            .has_offset = true,
            .zero_points = true,
            .wide = sizeof(Scales) == 2 * sizeof(float)};
  }

  struct OfTile {};
  struct OfChunk {
    Scales scales;
    std::uint32_t zero_points;
  };

  static CHASKI_DEVICE void load(const TileLayout& layout, const FactorReader<FlatNibbles>& reader,
                                 int chunk, OfTile& /*tile*/, OfChunk& own) {
    using enum quant::FactorArray::Index;
    own.scales = reader.template load<Scales, CoarseScales>(chunk);
    if (layout.arrays[FineOffsets].bytes != 0)
      own.zero_points = reader.template load<std::uint16_t, FineOffsets>(chunk);
  }

  static CHASKI_DEVICE GroupFactors factors(float zero, float /*unit*/, const OfTile& /*tile*/,
                                            const OfChunk& own) {
    const Floats<2> scales = widen_pair(own.scales), points = widen_bytes(own.zero_points);
    return {scales, {-scales[0] * (zero + points[0]), -scales[1] * (zero + points[1])}};
  }
};

/// Q4_K: a group's scale and offset are small integers times those of its tile.
template <typename T>
struct TwoLevelNibbles : IntegerNibbles<T> {
  static constexpr quant::TileFormat format() {
    return {.code_bits = 4, .has_offset = true, .two_level = true};
  }

  struct OfTile {
    std::uint32_t scales, offsets;
  };
  struct OfChunk {
    std::uint32_t scales, offsets;
  };

  static CHASKI_DEVICE void load(const TileLayout& /*layout*/,
                                 const FactorReader<TwoLevelNibbles>& reader, int chunk,
                                 OfTile& tile, OfChunk& own) {
    using enum quant::FactorArray::Index;
    own = {reader.template load<std::uint16_t, FineScales>(chunk),
           reader.template load<std::uint16_t, FineOffsets>(chunk)};
    if (chunk != 0) return;
    tile = {reader.template load<std::uint32_t, CoarseScales>(0),
            reader.template load<std::uint32_t, CoarseOffsets>(0)};
  }

  static CHASKI_DEVICE GroupFactors factors(float zero, float /*unit*/, const OfTile& tile,
                                            const OfChunk& own) {
    GroupFactors result;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      result.scales[row] = widen_pair(tile.scales)[row] * widen_bytes(own.scales)[row];
      result.shifts[row] = -zero * result.scales[row] -
                           widen_pair(tile.offsets)[row] * widen_bytes(own.offsets)[row];
    }
    return result;
  }
};

/// MXFP4: a code's exponent moves to the low end of the wider one.
template <typename T>
struct FloatNibbles {
  static constexpr bool kHasShifts = false;
  static constexpr bool kIsHalf = std::is_same_v<T, Half>;
  static constexpr float kBase = 0;
  static constexpr quant::TileFormat format() {
    return {.code_bits = 4, .byte_scale = quant::TileFormat::ByteScale::PowerOfTwo};
  }

  struct OfTile {};
  struct OfChunk {
    std::uint32_t exponents;
  };

  static CHASKI_DEVICE std::uint32_t pair(std::uint32_t word, int first) {
    constexpr int kLowestBit = kIsHalf ? 9 : 6;
    const std::uint32_t bytes = word >> first / 8 * 8;
    const int shift = first % 8;
    const std::uint32_t tiny = ptx::and_or(bytes << (12 - shift), 0x80008000,
                                           (bytes & 0x00070007U << shift) << (kLowestBit - shift));
    // Products of so small a bfloat16 would underflow.
    constexpr std::uint32_t kOtherBias = from_float<BFloat16>(0x1p126F).bits * 0x10001U;
    return kIsHalf ? tiny : ptx::multiply_add_pair<T>(tiny, kOtherBias, 0);
  }

  static CHASKI_DEVICE void load(const TileLayout& /*layout*/,
                                 const FactorReader<FloatNibbles>& reader, int chunk,
                                 OfTile& /*tile*/, OfChunk& own) {
    own.exponents = reader.template load<std::uint16_t, quant::FactorArray::FineScales>(chunk);
  }

  static CHASKI_DEVICE GroupFactors factors(float /*zero*/, float unit, const OfTile& /*tile*/,
                                            const OfChunk& own) {
    // The unit is for levels, which are twice the codes' values.
    unit *= kIsHalf ? 0x1p15F : 2;
    return {{unit * std::bit_cast<float>((own.exponents & 0xFF) << 23),
             unit * std::bit_cast<float>(own.exponents >> 8 << 23)}};
  }
};

}  // namespace chaski::backend::cuda
