#include "model/cache_layout.h"

namespace chaski::model {

ops::CacheLayout cache_layout_of(const ModelSpec& spec) {
  const int longest = spec.longest_context();
  std::vector<ops::CacheLayout::Layer> layers;
  for (const auto& [attention, mlp, wiring, experts] : spec.layers) {
    if (attention.borrows_kv) continue;
    layers.push_back({{attention.heads.kv, attention.heads.size},
                      attention.window < longest ? attention.window : ops::kNoWindow});
  }
  ops::CacheLayout layout(layers);
  // The layers that borrow come last.
  for (int layer = std::ssize(layers); layer < spec.layer_count(); ++layer)
    layout.places.push_back(layout.places[spec.kv_source_of(layer)]);
  return layout;
}

}  // namespace chaski::model
