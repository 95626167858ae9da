#pragma once

#include <optional>
#include <vector>

#include "quant/weight_rows.h"

// Where a model's weights are, by the part that they play. Nothing here is loaded yet.
namespace chaski::model {

struct Linear {
  /// Stacked, and each in its own encoding: Q, K and V are one product even in a mixed recipe.
  std::vector<quant::Rows> segments;
  std::vector<float> bias;  ///< empty, or one for each row
};

struct Norm {
  std::vector<float> scale;
};

struct LayerWeights {
  Norm attention_norm;
  Linear qkv;  ///< all of Q, then K, then V
  Linear attention_output;
  Norm mlp_norm;
  Linear gate, up, down;
};

struct ModelWeights {
  Linear embedding;
  std::vector<LayerWeights> layers;
  Norm final_norm;
  std::optional<Linear> head;  ///< absent when the embedding serves
  std::vector<float> rope_divisors;
};

/// Calls `visit` with each Linear of a ModelWeights.
void for_each_linear(auto& weights, const auto& visit) {
  visit(weights.embedding);
  for (auto& layer : weights.layers) {
    for (auto* linear :
         {&layer.qkv, &layer.attention_output, &layer.gate, &layer.up, &layer.down}) {
      visit(*linear);
    }
  }
  if (weights.head) visit(*weights.head);
}

}  // namespace chaski::model
