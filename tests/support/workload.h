#pragma once

#include <cmath>
#include <vector>

#include "backend/workload.h"

namespace chaski::testing {

inline backend::AttentionParams attention_with(ops::Heads heads, int window = ops::kNoWindow) {
  return {heads, window, 1 / std::sqrt(static_cast<float>(heads.size))};
}

/// Room for any of the tests' matmuls, and a KV cache in which every layer keeps all positions.
inline backend::Workload workload_with(
    std::vector<backend::AttentionParams> layers = {attention_with({4, 2, 64})},
    int vocabulary = 300) {
  constexpr int kWidest = 4608;
  std::vector<ops::CacheLayout::Layer> cached(layers.size(),
                                              {{layers[0].heads.kv, layers[0].heads.size}});
  return {.buffers = {{kWidest}},
          .widest_input = kWidest,
          .widest_sum = kWidest,
          .attention = std::move(layers),
          .cache = ops::CacheLayout(cached),
          .vocabulary = vocabulary};
}

/// ALiBi's slopes for so many heads, or near enough.
inline std::vector<float> slopes_for(int heads) {
  std::vector<float> slopes(heads);
  for (int head = 0; head < heads; ++head) slopes[head] = std::exp2(-8.0F * (head + 1) / heads);
  return slopes;
}

}  // namespace chaski::testing
