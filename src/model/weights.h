#pragma once

#include <optional>
#include <vector>

#include "quant/weight_rows.h"

// Where a model's weights are, by the part that they play. Nothing here is loaded yet.
namespace chaski::model {

struct Linear {
  /// Stacked, and each in its own encoding: Q, K and V are one matmul even in a mixed recipe.
  std::vector<quant::Weights> segments;
  std::vector<float> bias;  ///< empty, or one for each row
};

struct Norm {
  std::vector<float> scale;
  std::vector<float> bias;  ///< empty for RMSNorm
};

struct LayerWeights {
  Norm attention_norm;
  Linear qkv;  ///< all of Q, then K, then V
  std::optional<Norm> query_norm, key_norm;
  Linear attention_output;
  std::optional<Norm> attention_output_norm;
  std::optional<Norm> mlp_norm;  ///< absent when attention's serves
  std::optional<Linear> gate;
  Linear up, down;
  std::optional<Norm> mlp_output_norm;
};

/// What one step of a layer's 8-bit keys and values is worth. With 0, each token gets its own.
struct CacheScales {
  float key = 0;
  float value = 0;
};

struct ModelWeights {
  Linear embedding;
  std::optional<Norm> embedding_norm;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  std::optional<Linear> head;  ///< absent when the embedding serves
  std::vector<float> rope_divisors;
  std::vector<CacheScales> cache_scales;  ///< empty, or one for each layer
};

/// Calls `visit` with each Linear of a LayerWeights.
void for_each_in_layer(auto& layer, const auto& visit) {
  for (auto* linear : {&layer.qkv, &layer.attention_output, &layer.up, &layer.down}) visit(*linear);
  if (layer.gate) visit(*layer.gate);
}

/// Calls `visit` with each Linear of a ModelWeights.
void for_each_linear(auto& weights, const auto& visit) {
  visit(weights.embedding);
  for (auto& layer : weights.layers) for_each_in_layer(layer, visit);
  if (weights.head) visit(*weights.head);
}

}  // namespace chaski::model
