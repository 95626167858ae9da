#include "quant/tile.h"

#include <algorithm>

namespace chaski::quant {

void dequantize(const TileFormat& format, const Tile& tile, std::span<float> weights) {
  const int width = static_cast<int>(weights.size());
  for (int group = 0; group * format.group < width; ++group) {
    const float scale = tile.scales.of_group(format, group);
    float offset = format.zero_points ? scale * static_cast<float>(tile.offsets.fine[group]) : 0;
    if (format.has_offset && !format.zero_points) offset = tile.offsets.of_group(format, group);
    for (int i = group * format.group; i < std::min(width, (group + 1) * format.group); ++i) {
      const float level = format.fp8
                              ? to_float(Float8{tile.codes[i]})
                              : static_cast<float>(format.level(tile.codes[i]) - format.zero);
      weights[i] = scale * level - offset;
    }
  }
}

}  // namespace chaski::quant
