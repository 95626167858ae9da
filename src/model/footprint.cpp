#include "model/footprint.h"

namespace chaski::model {

Footprint footprint_of(const ModelSpec& spec, const ModelWeights& weights, FloatType cache_type) {
  const std::uint64_t layers = spec.layers;
  const Linear& head = weights.head ? *weights.head : weights.embedding;
  Footprint footprint{.kv_bytes_per_token = layers * 2 * spec.kv_width() * size_of(cache_type),
                      .attention_operations = layers * 4 * spec.query_width()};
  std::uint64_t vector_values = (2 * layers + 1) * spec.hidden;
  const auto is_for_outputs = [&, &last = weights.layers.back()](const Linear* linear) {
    return linear == &head || linear == &last.attention_output || linear == &last.gate ||
           linear == &last.up || linear == &last.down;
  };

  for_each_linear(weights, [&](const Linear& linear) {
    vector_values += linear.bias.size();
    for (const quant::Rows& segment : linear.segments) {
      const std::uint64_t rows = segment->rows();
      const std::uint64_t count = rows * segment->columns();
      const std::uint64_t bytes = rows * packed_row_bytes(segment->encoding(), segment->columns());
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
