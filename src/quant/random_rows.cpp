#include <algorithm>
#include <cmath>

#include "quant/random_floats.h"
#include "quant/weight_rows.h"

namespace chaski::quant {
namespace {

constexpr int kTypicalFineScale = 24;

WeightRows::Shape shape_of(int rows, int columns, const Format& format) {
  WeightRows::Shape shape{rows, columns, format.encoding, std::string(format.name)};
  if (const auto* tile = std::get_if<TileFormat>(&format.encoding); tile != nullptr && tile->fp8)
    shape.input_scale = 0;
  return shape;
}

/// The byte for about `scale`, or the one below it.
std::int8_t byte_scale_near(float scale, const TileFormat& format, std::uint64_t bits) {
  const int byte = format.byte_scale == TileFormat::ByteScale::Fp8
                       ? from_float<Float8>(scale / format.unit).bits
                       : std::ilogb(scale / format.unit) + 128;
  return static_cast<std::int8_t>(byte - static_cast<int>(bits % 2));
}

class RandomRows final : public WeightRows {
 public:
  RandomRows(int rows, int columns, const Format& format, std::uint64_t key)
      : WeightRows(shape_of(rows, columns, format)), key_(key) {
    const auto* tile = std::get_if<TileFormat>(&format.encoding);
    for (int code = 0; tile != nullptr && code < 1 << tile->code_bits; ++code) {
      lowest_ = std::min(lowest_, static_cast<float>(tile->level(code) - tile->zero));
      highest_ = std::max(highest_, static_cast<float>(tile->level(code) - tile->zero));
    }
  }

  void read_tile(int row, int index, Tile& tile) const override {
    const auto& format = std::get<TileFormat>(encoding());
    const std::uint64_t key = random_bits(random_bits(key_, row), index);
    // An even Float8 is never NaN.
    const int top_code = format.fp8 ? 0xFE : (1 << format.code_bits) - 1;
    for (int i = 0; i < kTileWidth; i += 8) {
      store_unaligned(&tile.codes[i], random_bits(key, i) & 0x0101010101010101U * top_code);
    }

    const float step = kRandomRange / (format.fp8 ? Float8::kLargest : highest_ - lowest_);
    for (int group = 0; group < format.groups(); ++group) {
      const std::uint64_t bits =
          format.fp8 ? random_bits(key_, row) : random_bits(key, kTileWidth + group);
      // Both signs occur, so that the levels' mean does not add up along a row.
      const int fine =
          (kTypicalFineScale - 8 + static_cast<int>(bits % 17)) * (bits >> 63 ? -1 : 1);
      const float coarse = step / kTypicalFineScale * (format.two_level ? 1 : fine);
      tile.scales.fine[group] = tile.offsets.fine[group] = static_cast<std::int8_t>(fine);
      if (format.has_byte_scales()) tile.scales.fine[group] = byte_scale_near(step, format, bits);
      if (format.zero_points) tile.offsets.fine[group] = static_cast<std::int8_t>(bits % 3 - 1);
      tile.scales.coarse[group] = to_float(from_float<Half>(coarse));
      tile.offsets.coarse[group] = to_float(from_float<Half>(coarse * (lowest_ + highest_) / 2));
    }
  }

  void read_floats(int row, int first, int count, std::byte* values) const override {
    with_float_type(std::get<FloatType>(encoding()), [&]<typename T>(T) {
      std::uint64_t draw = draw_for(key_, row, first);
      for (int i = first; i < first + count; ++i, values += sizeof(T)) {
        if (i % 4 == 0) draw = draw_for(key_, row, i);
        store_unaligned(values, from_float<T>(weight_in(draw, i)));
      }
    });
  }

  std::optional<RandomOrigin> random_origin() const override { return RandomOrigin{key_}; }

 private:
  std::uint64_t key_;
  float lowest_ = 0, highest_ = 0;  ///< of the levels, less the zero
};

}  // namespace

Weights random_rows(int rows, int columns, const Format& format, std::uint64_t key) {
  return std::make_shared<RandomRows>(rows, columns, format, key);
}

}  // namespace chaski::quant
