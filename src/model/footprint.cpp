#include "model/footprint.h"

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

Footprint footprint_of(const ModelSpec& spec, const ModelWeights& weights,
                       ops::CacheType cache_type) {
  const std::uint64_t layers = spec.layers;
  const ops::LinearWeights& head = weights.head ? *weights.head : weights.embedding;
  Footprint footprint{
      .kv_bytes_per_token = layers * 2 * spec.kv_heads * cache_bytes(cache_type, spec.head_size),
      .attention_operations = layers * 4 * spec.query_width()};
  std::uint64_t vector_values = norm_values(weights);
  const auto is_for_outputs = [&, &last = weights.layers.back()](const ops::LinearWeights* linear) {
    return linear == &head || linear == &last.attention_output ||
           (last.gate && linear == &*last.gate) || linear == &last.up || linear == &last.down;
  };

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
      (is_for_outputs(&linear) ? footprint.output_operations : footprint.token_operations) +=
          2 * count;
    }
  });
  footprint.parameters += vector_values;
  footprint.weight_bytes += vector_values * sizeof(float);
  return footprint;
}

}  // namespace chaski::model
