#include "model/footprint.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "model/cache_layout.h"

namespace chaski::model {
namespace {

std::uint64_t values_of(const std::optional<ops::NormWeights>& norm) {
  return norm ? norm->scale.size() + norm->bias.size() : 0;
}

/// Of norms and other vectors, apart from biases.
std::uint64_t vector_values(const LayerWeights& layer) {
  std::uint64_t values = values_of(layer.attention_norm) + layer.sinks.size() +
                         layer.router.choice_bias.size() + layer.router.scales.size();
  for (const auto* norm : {&layer.query_norm, &layer.key_norm, &layer.attention_output_norm,
                           &layer.mlp_norm, &layer.mlp_output_norm, &layer.layer_input_norm,
                           &layer.index_query_norm, &layer.index_key_norm})
    values += values_of(*norm);
  if (layer.expert_norms) values += 4 * layer.expert_norms->input.scale.size();
  if (const std::optional<ops::DeltaNetWeights>& net = layer.delta_net)
    values += net->convolution.size() + 2 * net->decay_rates.size() + values_of(net->norm);
  if (layer.ngrams)
    values += layer.ngrams->convolution.size() + 3 * values_of(layer.ngrams->key_norm);
  return values;
}

std::uint64_t vector_values(const ModelWeights& weights) {
  std::uint64_t values = values_of(weights.embedding_norm) + values_of(weights.final_norm);
  if (weights.layer_inputs) values += values_of(weights.layer_inputs->norm);
  for (const LayerWeights& layer : weights.layers) values += vector_values(layer);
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

/// Adds the bytes of a draft head, whose parameters do not count as the model's.
void count_draft_head(const LayerSpec& layer, const DraftHeadWeights& head,
                      std::uint64_t vocabulary_bytes, Footprint& footprint) {
  Footprint own;
  for_each_draft_linear(head, [&](const ops::LinearWeights& linear) {
    own.streamed_bytes += count(linear, own).bytes;
  });
  if (layer.experts) count_experts(*layer.experts, head.layer, own.token_operations, own);
  const double chosen = layer.experts ? layer.experts->routing.chosen : 0;
  footprint.draft_step_bytes = own.streamed_bytes + vocabulary_bytes +
                               static_cast<std::uint64_t>(own.bytes_of_experts(chosen));
  footprint.draft_head_bytes = own.weight_bytes;
  footprint.weight_bytes += own.weight_bytes;
  for (const auto& [format, bytes] : own.bytes_by_format)
    footprint.bytes_by_format[format] += bytes;
}

/// Adds what attention and delta nets cost for each token.
void count_mixers(const ModelSpec& spec, ops::CacheType cache_type, Footprint& footprint) {
  for (int index = 0; index < spec.layers_with_draft(); ++index) {
    const LayerSpec& layer = spec.layer(index);
    if (const std::optional<ops::DeltaNetShape>& net = layer.delta_net) {
      const std::uint64_t floats = std::uint64_t{1} * net->key_size * net->value_width();
      footprint.state_step_bytes += 2 * sizeof(float) * floats;
      footprint.recurrent_operations += 7 * floats;
      continue;
    }
    const ops::Heads& heads = layer.attention.heads;
    const ops::KvShape shape{heads.kv, heads.size, layer.attention.index};
    if (!layer.attention.borrows_kv && layer.attention.is_causal)
      footprint.kv_bytes_per_token +=
          2 * heads.kv * cache_bytes(cache_type, heads.size) + shape.index_bytes(cache_type);
    if (index < spec.layer_count()) footprint.attention_operations += 4 * heads.query_width();
  }
}

/// Adds the n-gram tables, and returns their parameters.
std::uint64_t count_tables(const ModelWeights& weights, Footprint& footprint) {
  std::uint64_t parameters = 0;
  for (const LayerWeights& layer : weights.layers) {
    if (!layer.ngrams) continue;
    Footprint own;
    count({layer.ngrams->table.shards}, own);
    footprint.ngram_table_bytes += own.weight_bytes;
    parameters += own.parameters;
  }
  footprint.parameters += parameters;
  return parameters;
}

/// The mean of `of_reach` over the attention layers.
double mean_over_attention(const ModelSpec& spec, const auto& of_reach) {
  double sum = 0, layers = 0;
  for (const LayerSpec& layer : spec.layers) {
    if (layer.delta_net) continue;
    sum += of_reach(layer.attention.reach());
    ++layers;
  }
  return sum / layers;
}

bool runs_before_mixing(Part part) {
  using enum Part;
  return part == Qkv || part == Index || part == AttentionStreamsDown ||
         part == AttentionStreamsUp || part == NgramKey || part == NgramValue;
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
  return mean_over_attention(spec, [tokens](double reach) { return std::min(tokens, reach); });
}

double attended_pairs(const ModelSpec& spec, double tokens) {
  return mean_over_attention(spec, [tokens](double reach) {
    const double visible = std::min(tokens, reach);
    return visible * (tokens - (visible - 1) / 2);
  });
}

Footprint footprint_of(const ModelSpec& spec, const ModelWeights& weights,
                       ops::CacheType cache_type) {
  const ops::LinearWeights& head = weights.head ? *weights.head : weights.embedding;
  Footprint footprint;
  count_mixers(spec, cache_type, footprint);
  std::set<const ops::LinearWeights*> for_outputs = {&head};
  for (const auto& [part, matrix] : weights.layers.back().projections) {
    if (!runs_before_mixing(part)) for_outputs.insert(&matrix);
  }

  std::set<const ops::LinearWeights*> for_drafts;
  if (spec.draft_layer && weights.draft_head) {
    for_each_draft_linear(*weights.draft_head,
                          [&](const ops::LinearWeights& linear) { for_drafts.insert(&linear); });
    Footprint of_head;
    count_draft_head(*spec.draft_layer, *weights.draft_head, count(head, of_head).bytes, footprint);
  }

  for_each_dense_linear(weights, [&](const ops::LinearWeights& linear) {
    if (for_drafts.contains(&linear)) return;
    const Totals totals = count(linear, footprint);
    const bool is_table = &linear == &weights.embedding ||
                          (weights.layer_inputs && &linear == &weights.layer_inputs->table);
    if (is_table && &linear != &head) return;
    footprint.streamed_bytes += totals.bytes;
    (for_outputs.contains(&linear) ? footprint.output_operations : footprint.token_operations) +=
        2 * totals.weights;
  });
  for (const ops::LinearWeights& dense : weights.pooling_head) count(dense, footprint);
  std::uint64_t unused = count_tables(weights, footprint);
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
