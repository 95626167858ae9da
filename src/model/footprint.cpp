#include "model/footprint.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "model/cache_layout.h"

namespace chaski::model {
namespace {

/// Of norms and other vectors, apart from biases.
std::uint64_t vector_values(const ModelWeights& weights) {
  std::uint64_t values = 0;
  const auto add = [&](const std::optional<ops::NormWeights>& norm) {
    values += norm ? norm->scale.size() + norm->bias.size() : 0;
  };
  add(weights.embedding_norm);
  add(weights.final_norm);
  if (weights.layer_inputs) add(weights.layer_inputs->norm);
  for (const LayerWeights& layer : weights.layers) {
    add(layer.attention_norm);
    for (const auto* norm : {&layer.query_norm, &layer.key_norm, &layer.attention_output_norm,
                             &layer.mlp_norm, &layer.mlp_output_norm, &layer.layer_input_norm})
      add(*norm);
    if (layer.expert_norms) values += 4 * layer.expert_norms->input.scale.size();
    values += layer.sinks.size() + layer.router.choice_bias.size() + layer.router.scales.size();
  }
  return values;
}

/// What some matrices add up to.
struct Totals {
  std::uint64_t weights = 0, biases = 0, bytes = 0;
};

/// Adds a matrix to the sizes in `footprint`.
Totals count(const ops::LinearWeights& linear, Footprint& footprint) {
  Totals totals{.biases = linear.bias.size()};
  for (const quant::Weights& segment : linear.segments) {
    const std::uint64_t rows = segment->rows();
    const std::uint64_t bytes =
        rows * packed_row_bytes(segment->encoding(), segment->shape().stored_columns());
    totals.weights += rows * segment->columns();
    totals.bytes += bytes;
    footprint.bytes_by_format[segment->shape().format] += bytes;
  }
  footprint.parameters += totals.weights + totals.biases;
  footprint.weight_bytes += totals.bytes + totals.biases * sizeof(float);
  return totals;
}

/// Adds a layer's router and experts, and returns the parameters that a token leaves unused.
std::uint64_t count_experts(const ExpertsSpec& spec, const LayerWeights& layer,
                            std::uint64_t& operations, Footprint& footprint) {
  // Devices hold routers in float32.
  const std::uint64_t router = std::uint64_t{1} * layer.router.logits.segments[0]->columns() *
                               (spec.routing.experts + (spec.shared_gate ? 1 : 0));
  footprint.parameters += router + layer.router.logits.bias.size();
  footprint.weight_bytes += sizeof(float) * router;
  footprint.streamed_bytes += sizeof(float) * router;

  Totals all;
  for_each_expert_linear(layer, [&](const ops::LinearWeights& linear) {
    const Totals own = count(linear, footprint);
    all = {all.weights + own.weights, all.biases + own.biases, all.bytes + own.bytes};
  });
  const std::uint64_t experts = spec.routing.experts, chosen = spec.routing.chosen;
  footprint.experts += experts;
  footprint.expert_bytes += all.bytes;
  operations += 2 * (router + all.weights / experts * chosen);
  return (all.weights + all.biases) / experts * (experts - chosen);
}

}  // namespace

double touched_experts(const ops::Routing& routing, double rows) {
  const double experts = routing.experts;
  return experts * (1 - std::pow(1 - routing.chosen / experts, rows));
}

double touched_experts(const ModelSpec& spec, double rows) {
  double touched = 0;
  for (const LayerSpec& layer : spec.layers)
    touched += layer.experts ? touched_experts(layer.experts->routing, rows) : 0;
  return touched;
}

double step_bytes(const ModelSpec& spec, const Footprint& footprint, double rows) {
  return static_cast<double>(footprint.streamed_bytes) +
         footprint.bytes_of_experts(touched_experts(spec, rows));
}

std::uint64_t kv_bytes_for(const ModelSpec& spec, ops::CacheType cache_type, int tokens) {
  const ops::CacheLayout cache = cache_layout_of(spec);
  std::uint64_t slot_bytes = 0;
  for (const ops::KvShape& store : cache.stores)
    slot_bytes +=
        2 * store.heads * cache_bytes(cache_type, store.head_size) + store.index_bytes(cache_type);
  return slot_bytes * cache.groups() * cache.blocks_for(tokens, 1);
}

double visible_positions(const ModelSpec& spec, double tokens) {
  double sum = 0;
  for (const LayerSpec& layer : spec.layers)
    sum += std::min<double>(tokens, layer.attention.window);
  return sum / spec.layer_count();
}

double attended_pairs(const ModelSpec& spec, double tokens) {
  double sum = 0;
  for (const LayerSpec& layer : spec.layers) {
    const double visible = std::min<double>(tokens, layer.attention.window);
    sum += visible * (tokens - (visible - 1) / 2);
  }
  return sum / spec.layer_count();
}

Footprint footprint_of(const ModelSpec& spec, const ModelWeights& weights,
                       ops::CacheType cache_type) {
  const ops::LinearWeights& head = weights.head ? *weights.head : weights.embedding;
  Footprint footprint;
  for (const LayerSpec& layer : spec.layers) {
    const ops::Heads& heads = layer.attention.heads;
    if (!layer.attention.borrows_kv)
      footprint.kv_bytes_per_token += 2 * heads.kv * cache_bytes(cache_type, heads.size);
    footprint.attention_operations += 4 * heads.query_width();
  }
  std::set<const ops::LinearWeights*> for_outputs = {&head};
  for (const auto& [part, matrix] : weights.layers.back().projections) {
    if (part != Part::Qkv) for_outputs.insert(&matrix);
  }

  for_each_dense_linear(weights, [&](const ops::LinearWeights& linear) {
    const Totals totals = count(linear, footprint);
    const bool is_table = &linear == &weights.embedding ||
                          (weights.layer_inputs && &linear == &weights.layer_inputs->table);
    if (is_table && &linear != &head) return;
    footprint.streamed_bytes += totals.bytes;
    (for_outputs.contains(&linear) ? footprint.output_operations : footprint.token_operations) +=
        2 * totals.weights;
  });
  std::uint64_t unused = 0;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::optional<ExpertsSpec>& experts = spec.layers[layer].experts;
    if (!experts) continue;
    const bool is_last = layer + 1 == spec.layer_count();
    unused += count_experts(*experts, weights.layers[layer],
                            is_last ? footprint.output_operations : footprint.token_operations,
                            footprint);
  }
  footprint.parameters += vector_values(weights);
  footprint.weight_bytes += vector_values(weights) * sizeof(float);
  footprint.active_parameters = footprint.parameters - unused;
  return footprint;
}

}  // namespace chaski::model
