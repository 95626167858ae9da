#pragma once

#include <map>
#include <optional>
#include <vector>

#include "model/projections.h"
#include "ops/kinds.h"
#include "ops/weights.h"

// Where a model's weights are, by the part that they play. Nothing here is loaded yet.
namespace chaski::model {

struct LayerWeights {
  std::map<Part, ops::LinearWeights> projections;  ///< those that `projections_of` lists
  ops::NormWeights attention_norm;
  std::optional<ops::NormWeights> query_norm, key_norm;
  std::optional<ops::NormWeights> attention_output_norm;
  std::optional<ops::NormWeights> mlp_norm;  ///< absent when attention's serves
  std::optional<ops::NormWeights> mlp_output_norm;

  const ops::LinearWeights& at(Part part) const { return projections.at(part); }
  ops::LinearWeights& at(Part part) { return projections.at(part); }
};

struct ModelWeights {
  ops::LinearWeights embedding;
  std::optional<ops::NormWeights> embedding_norm;
  std::vector<LayerWeights> layers;
  ops::NormWeights final_norm;
  std::optional<ops::LinearWeights> head;      ///< absent when the embedding serves
  std::vector<ops::CacheScales> cache_scales;  ///< empty, or one for each layer

  /// A matrix in the format that most of the weights have.
  const quant::WeightRows& typical() const { return *layers[0].at(Part::Up).segments[0]; }
};

/// Calls `visit` with each matrix of a ModelWeights.
void for_each_linear(auto& weights, const auto& visit) {
  visit(weights.embedding);
  for (auto& layer : weights.layers) {
    for (auto& [part, matrix] : layer.projections) visit(matrix);
  }
  if (weights.head) visit(*weights.head);
}

}  // namespace chaski::model
