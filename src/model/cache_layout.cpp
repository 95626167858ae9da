#include "model/cache_layout.h"

namespace chaski::model {

ops::CacheLayout cache_layout_of(const ModelSpec& spec) {
  const int longest = spec.longest_context();
  std::vector<ops::CacheLayout::Layer> layers;
  for (const auto& [attention, mlp, wiring] : spec.layers) {
    layers.push_back({{attention.heads.kv, attention.heads.size},
                      attention.window < longest ? attention.window : ops::kNoWindow});
  }
  return ops::CacheLayout(layers);
}

}  // namespace chaski::model
