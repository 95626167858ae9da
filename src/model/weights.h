#pragma once

#include <map>
#include <optional>
#include <vector>

#include "model/projections.h"
#include "ops/kinds.h"
#include "ops/weights.h"

// Where a model's weights are, by the part that they play. Nothing here is loaded yet.
namespace chaski::model {

/// See ExpertsSpec::own_norms.
struct ExpertNorms {
  ops::NormWeights router, input, output, shared_output;
};

struct LayerWeights {
  std::map<Part, ops::LinearWeights> projections;  ///< those that `projections_of` lists
  ops::NormWeights attention_norm;
  std::optional<ops::NormWeights> query_norm, key_norm;
  std::optional<ops::NormWeights> attention_output_norm;
  std::optional<ops::NormWeights> mlp_norm;  ///< absent when attention's serves
  std::optional<ops::NormWeights> mlp_output_norm;

  std::vector<float> sinks;
  ops::RouterWeights router;
  std::vector<ops::ExpertWeights> experts;  ///< empty in a dense layer
  std::optional<ExpertNorms> expert_norms;
  std::optional<ops::NormWeights> layer_input_norm;
  float scale = 1;  ///< see Wiring::layer_scale

  const ops::LinearWeights& at(Part part) const { return projections.at(part); }
  ops::LinearWeights& at(Part part) { return projections.at(part); }
};

/// What makes the inputs of all layers, side by side.
struct LayerInputWeights {
  ops::LinearWeights table, projection;
  ops::NormWeights norm;
};

struct ModelWeights {
  ops::LinearWeights embedding;
  std::optional<ops::NormWeights> embedding_norm;
  std::optional<LayerInputWeights> layer_inputs;
  std::vector<LayerWeights> layers;
  ops::NormWeights final_norm;
  std::optional<ops::LinearWeights> head;      ///< absent when the embedding serves
  std::vector<ops::CacheScales> cache_scales;  ///< empty, or one for each layer

  /// A matrix in the format that most of the weights have.
  const quant::WeightRows& typical() const {
    for (const LayerWeights& layer : layers) {
      if (!layer.experts.empty()) return *layer.experts[0].up.segments[0];
    }
    return *layers[0].at(Part::Up).segments[0];
  }
};

/// Calls `visit` with each matrix of a ModelWeights, apart from routers and routed experts.
void for_each_dense_linear(auto& weights, const auto& visit) {
  visit(weights.embedding);
  if (weights.layer_inputs) {
    visit(weights.layer_inputs->table);
    visit(weights.layer_inputs->projection);
  }
  for (auto& layer : weights.layers) {
    for (auto& [part, matrix] : layer.projections) visit(matrix);
  }
  if (weights.head) visit(*weights.head);
}

/// Calls `visit` with each matrix of the routed experts of a LayerWeights.
void for_each_expert_linear(auto& layer, const auto& visit) {
  for (auto& expert : layer.experts) {
    visit(expert.gate);
    visit(expert.up);
    visit(expert.down);
  }
}

}  // namespace chaski::model
