#pragma once

#include <optional>
#include <vector>

#include "ops/kinds.h"
#include "ops/weights.h"

// Where a model's weights are, by the part that they play. Nothing here is loaded yet.
namespace chaski::model {

enum class Part { Qkv, AttentionOutput, Gate, Up, Down };

struct LayerWeights {
  ops::NormWeights attention_norm;
  ops::LinearWeights qkv;  ///< all of Q, then K, then V
  std::optional<ops::NormWeights> query_norm, key_norm;
  ops::LinearWeights attention_output;
  std::optional<ops::NormWeights> attention_output_norm;
  std::optional<ops::NormWeights> mlp_norm;  ///< absent when attention's serves
  std::optional<ops::LinearWeights> gate;
  ops::LinearWeights up, down;
  std::optional<ops::NormWeights> mlp_output_norm;

  const ops::LinearWeights& at(Part part) const {
    if (part == Part::Gate) return *gate;
    return part == Part::Qkv    ? qkv
           : part == Part::Up   ? up
           : part == Part::Down ? down
                                : attention_output;
  }
};

struct ModelWeights {
  ops::LinearWeights embedding;
  std::optional<ops::NormWeights> embedding_norm;
  std::vector<LayerWeights> layers;
  ops::NormWeights final_norm;
  std::optional<ops::LinearWeights> head;      ///< absent when the embedding serves
  std::vector<ops::CacheScales> cache_scales;  ///< empty, or one for each layer

  /// A matrix in the format that most of the weights have.
  const quant::WeightRows& typical() const { return *layers[0].up.segments[0]; }
};

/// Calls `visit` with each matrix of a LayerWeights.
void for_each_in_layer(auto& layer, const auto& visit) {
  for (auto* linear : {&layer.qkv, &layer.attention_output, &layer.up, &layer.down}) visit(*linear);
  if (layer.gate) visit(*layer.gate);
}

/// Calls `visit` with each matrix of a ModelWeights.
void for_each_linear(auto& weights, const auto& visit) {
  visit(weights.embedding);
  for (auto& layer : weights.layers) for_each_in_layer(layer, visit);
  if (weights.head) visit(*weights.head);
}

}  // namespace chaski::model
