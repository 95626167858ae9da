#include <cmath>

#include "quant/rounding.h"
#include "quant/weight_rows.h"

namespace chaski::quant {
namespace {

class RoundedRows final : public WeightRows {
 public:
  RoundedRows(Rows source, const TileFormat& format, std::string name)
      : WeightRows({source->rows(), source->columns(), format, std::move(name)}),
        source_(std::move(source)) {}

  void read_tile(int row, int index, Tile& tile) const override {
    const auto& format = std::get<TileFormat>(encoding());
    std::array<float, kTileWidth> room;
    const std::span weights(room.data(), std::min(kTileWidth, columns() - index * kTileWidth));
    read_exact(*source_, row, index * kTileWidth, weights);
    for (int first = 0; first < std::ssize(weights); first += format.group) {
      const auto group =
          weights.subspan(first, std::min<int>(format.group, std::ssize(weights) - first));
      float& scale = tile.scales.coarse[first / format.group];
      if (format.fp8) {
        scale = round_to_fp8(group, &tile.codes[first]);
        continue;
      }
      const GroupRounder rounder(group, format.code_bits);
      scale = rounder.best_centred(false).scale;
      if (!format.wide) scale = to_float(from_float<Half>(scale));
      rounder.round({scale, 0, format.zero}, &tile.codes[first]);
    }
  }

  void release(int first, int count) const override { source_->release(first, count); }

 private:
  Rows source_;
};

}  // namespace

float round_to_fp8(std::span<const float> weights, std::uint8_t* codes) {
  float peak = 0;
  for (const float weight : weights) peak = std::max(peak, std::abs(weight));
  const float scale = peak > 0 ? peak / Float8::kLargest : 1;
  for (const float weight : weights) *codes++ = from_float<Float8>(weight / scale).bits;
  return scale;
}

Rows rounded_rows(Rows source, const TileFormat& format, std::string name) {
  return std::make_shared<RoundedRows>(std::move(source), format, std::move(name));
}

}  // namespace chaski::quant
