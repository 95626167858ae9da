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

/// See NgramSpec. Its two projections are among the layer's.
struct NgramWeights {
  ops::NgramTableWeights table;
  ops::NormWeights key_norm, query_norm, convolution_norm;
  std::vector<float> convolution;  ///< [column][tap]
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

  std::optional<ops::DeltaNetWeights> delta_net;
  std::optional<ops::NormWeights> index_query_norm, index_key_norm;
  std::optional<NgramWeights> ngrams;

  const ops::LinearWeights& at(Part part) const { return projections.at(part); }
  ops::LinearWeights& at(Part part) { return projections.at(part); }
};

/// What makes the inputs of all layers, side by side.
struct LayerInputWeights {
  ops::LinearWeights table, projection;
  ops::NormWeights norm;
};

/// The gates by which several streams become the head's input.
struct StreamGateWeights {
  ops::LinearWeights down, up;
};

/// A draft head (MTP). Its layer starts from a projection of a token's embedding plus one of the
/// hidden state before that token. It shares the model's embedding and head.
struct DraftHeadWeights {
  ops::NormWeights embedding_norm, hidden_norm;
  ops::LinearWeights embedding_projection, hidden_projection;
  LayerWeights layer;
  ops::NormWeights final_norm;
  std::optional<StreamGateWeights> final_gates;
};

struct ModelWeights {
  ops::LinearWeights embedding;
  std::optional<ops::NormWeights> embedding_norm;
  std::optional<LayerInputWeights> layer_inputs;
  std::vector<LayerWeights> layers;
  ops::NormWeights final_norm;
  std::optional<ops::LinearWeights> head;      ///< absent when the embedding serves
  std::vector<ops::CacheScales> cache_scales;  ///< empty, or one for each layer
  std::optional<StreamGateWeights> final_gates;
  std::optional<DraftHeadWeights> draft_head;
  std::optional<ops::LinearWeights> position_embedding, type_embedding;
  std::vector<ops::LinearWeights> pooling_head;  ///< its dense layers, in float32

  /// A matrix in the format that most of the weights have.
  const quant::WeightRows& typical() const {
    for (const LayerWeights& layer : layers) {
      if (!layer.experts.empty()) return *layer.experts[0].up.segments[0];
    }
    return *layers[0].at(Part::Up).segments[0];
  }
};

/// Calls `visit` with each LayerWeights of a ModelWeights, and last with the draft head's.
void for_each_layer(auto& weights, const auto& visit) {
  for (auto& layer : weights.layers) visit(layer);
  if (weights.draft_head) visit(weights.draft_head->layer);
}

/// Calls `visit` with each matrix of a DraftHeadWeights, apart from routers and routed experts.
void for_each_draft_linear(auto& head, const auto& visit) {
  visit(head.embedding_projection);
  visit(head.hidden_projection);
  for (auto& [part, matrix] : head.layer.projections) visit(matrix);
  if (!head.final_gates) return;
  visit(head.final_gates->down);
  visit(head.final_gates->up);
}

/// The same for a ModelWeights, with its draft head and without its n-gram tables or its
/// pooling head.
void for_each_dense_linear(auto& weights, const auto& visit) {
  visit(weights.embedding);
  if (weights.position_embedding) visit(*weights.position_embedding);
  if (weights.type_embedding) visit(*weights.type_embedding);
  if (weights.layer_inputs) {
    visit(weights.layer_inputs->table);
    visit(weights.layer_inputs->projection);
  }
  for (auto& layer : weights.layers) {
    for (auto& [part, matrix] : layer.projections) visit(matrix);
  }
  if (weights.final_gates) {
    visit(weights.final_gates->down);
    visit(weights.final_gates->up);
  }
  if (weights.head) visit(*weights.head);
  if (weights.draft_head) for_each_draft_linear(*weights.draft_head, visit);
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
