#include <cmath>

#include "quant/narrowing.h"
#include "quant/rounding.h"
#include "quant/weight_rows.h"

namespace chaski::quant {
namespace {

class RoundedRows final : public WeightRows {
 public:
  RoundedRows(Weights source, const TileFormat& format, std::string name)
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
      tile.scales.coarse[first / format.group] =
          format.fp8 ? round_to_fp8(group, &tile.codes[first])
                     : GroupRounder(group, format.code_bits)
                           .round_centred(format.wide, &tile.codes[first]);
      if (!format.wide && std::isinf(tile.scales.coarse[first / format.group])) fail_scale();
    }
  }

  const WeightRows* unrounded() const override { return source_.get(); }
  void release(int first, int count) const override { source_->release(first, count); }

 private:
  Weights source_;
};

}  // namespace

float round_to_fp8(std::span<const float> weights, std::uint8_t* codes) {
  float peak = 0;
  for (const float weight : weights) peak = std::max(peak, std::abs(weight));
  const float scale = fp8_scale(peak);
  for (const float weight : weights) *codes++ = from_float<Float8>(weight / scale).bits;
  return scale;
}

Weights rounded_rows(Weights source, const TileFormat& format, std::string name) {
  return std::make_shared<RoundedRows>(std::move(source), format, std::move(name));
}

}  // namespace chaski::quant
