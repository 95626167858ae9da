#include "model/footprint.h"

#include <algorithm>
#include <set>

#include "model/cache_layout.h"

namespace chaski::model {
namespace {

std::uint64_t norm_values(const ModelWeights& weights) {
  std::uint64_t values = 0;
  const auto add = [&](const std::optional<ops::NormWeights>& norm) {
    values += norm ? norm->scale.size() + norm->bias.size() : 0;
  };
  add(weights.embedding_norm);
  add(weights.final_norm);
  for (const LayerWeights& layer : weights.layers) {
    add(layer.attention_norm);
    for (const auto* norm : {&layer.query_norm, &layer.key_norm, &layer.attention_output_norm,
                             &layer.mlp_norm, &layer.mlp_output_norm})
      add(*norm);
  }
  return values;
}

}  // namespace

std::uint64_t kv_bytes_for(const ModelSpec& spec, ops::CacheType cache_type, int tokens) {
  const ops::CacheLayout cache = cache_layout_of(spec);
  std::uint64_t slot_bytes = 0;
  for (const auto& [heads, head_size] : cache.stores)
    slot_bytes += 2 * heads * cache_bytes(cache_type, head_size);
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
    footprint.kv_bytes_per_token += 2 * heads.kv * cache_bytes(cache_type, heads.size);
    footprint.attention_operations += 4 * heads.query_width();
  }
  std::uint64_t vector_values = norm_values(weights);
  std::set<const ops::LinearWeights*> for_outputs = {&head};
  for (const auto& [part, matrix] : weights.layers.back().projections) {
    if (part != Part::Qkv) for_outputs.insert(&matrix);
  }

  for_each_linear(weights, [&](const ops::LinearWeights& linear) {
    vector_values += linear.bias.size();
    for (const quant::Weights& segment : linear.segments) {
      const std::uint64_t rows = segment->rows();
      const std::uint64_t count = rows * segment->columns();
      const std::uint64_t bytes =
          rows * packed_row_bytes(segment->encoding(), segment->shape().stored_columns());
      footprint.parameters += count;
      footprint.weight_bytes += bytes;
      footprint.bytes_by_format[segment->shape().format] += bytes;
      if (&linear == &weights.embedding && &linear != &head) continue;
      footprint.streamed_bytes += bytes;
      (for_outputs.contains(&linear) ? footprint.output_operations : footprint.token_operations) +=
          2 * count;
    }
  });
  footprint.parameters += vector_values;
  footprint.weight_bytes += vector_values * sizeof(float);
  return footprint;
}

}  // namespace chaski::model
