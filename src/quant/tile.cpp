#include "quant/tile.h"

#include <algorithm>

namespace chaski::quant {

void dequantize(const TileFormat& format, const Tile& tile, std::span<float> weights) {
  const int width = static_cast<int>(weights.size());
  for (int group = 0; group * format.group < width; ++group) {
    const float scale = tile.scales.of_group(format, group);
    const float offset = format.has_offset ? tile.offsets.of_group(format, group) : 0;
    for (int i = group * format.group; i < std::min(width, (group + 1) * format.group); ++i) {
      weights[i] = scale * static_cast<float>(format.level(tile.codes[i]) - format.zero) - offset;
    }
  }
}

}  // namespace chaski::quant
