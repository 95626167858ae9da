#include "ops/cache_layout.h"

namespace chaski::ops {

CacheLayout::CacheLayout(std::span<const Layer> layers) : windows{kNoWindow} {
  for (const Layer& layer : layers) {
    places.push_back({0, static_cast<int>(stores.size())});
    stores.push_back(layer.shape);
  }
}

}  // namespace chaski::ops
