#include "model/cache_layout.h"

#include <utility>

namespace chaski::model {

ops::CacheLayout cache_layout_of(const ModelSpec& spec) {
  if (spec.is_encoder()) return {};
  const int longest = spec.longest_context();
  std::vector<ops::CacheLayout::Layer> caches;
  std::vector<int> cache_of_layer(spec.layers_with_draft());
  for (int layer = 0; layer < spec.layers_with_draft(); ++layer) {
    const AttentionSpec& attention = spec.layer(layer).attention;
    if (spec.layer(layer).delta_net) continue;
    if (attention.borrows_kv) {
      cache_of_layer[layer] = cache_of_layer[spec.kv_source_of(layer)];
      continue;
    }
    cache_of_layer[layer] = static_cast<int>(caches.size());
    caches.push_back({{attention.heads.kv, attention.heads.size, attention.index},
                      attention.window < longest ? attention.window : ops::kNoWindow});
  }
  ops::CacheLayout layout(caches);
  const std::vector places = std::exchange(layout.places, {});
  for (const int cache : cache_of_layer) layout.places.push_back(places[cache]);
  return layout;
}

ops::StateLayout state_layout_of(const ModelSpec& spec) {
  ops::StateLayout state;
  for (int index = 0; index < spec.layers_with_draft(); ++index) {
    const LayerSpec& layer = spec.layer(index);
    if (layer.delta_net) {
      state.delta_nets.push_back(*layer.delta_net);
    } else if (layer.attention.index.size > 0) {
      state.histories.push_back(index_history(layer.attention.index));
    }
    if (!layer.ngrams) continue;
    state.histories.push_back(ops::ngram_history(layer.ngrams->longest));
    state.histories.push_back(ngram_convolution_of(spec, *layer.ngrams).history());
  }
  if (spec.draft_layer) state.histories.push_back(draft_history_of(spec));
  return state;
}

}  // namespace chaski::model
