#include "model/loading/stored_segments.h"

#include <algorithm>

#include "quant/weight_rows.h"

namespace chaski::model {
namespace {

StoredSegment whole(std::string module, int rows) {
  return {std::move(module), rows, quant::Range{0, rows}.members()};
}

/// Q, K and V from one module, in which they follow each other whole or group by group.
std::vector<StoredSegment> fused_qkv(const std::string& module, ops::Heads heads, bool by_group) {
  std::vector<StoredSegment> segments(3, {module, heads.qkv_width()});
  const int period = by_group ? heads.group() + 2 : heads.queries + 2 * heads.kv;
  const int queries = by_group ? heads.group() : heads.queries, keys = by_group ? 1 : heads.kv;
  for (int row = 0; row < heads.qkv_width(); ++row) {
    const int head = row / heads.size % period;
    segments[head < queries ? 0 : head < queries + keys ? 1 : 2].rows.push_back(row);
  }
  return segments;
}

/// Reorders heads whose neighbouring dimensions turn together into Rope's order.
std::vector<int> pairs_to_halves(const std::vector<int>& rows, int head_size, int turned) {
  const int half = turned / 2;
  std::vector<int> order = rows;
  for (int row = 0; row < std::ssize(rows); ++row) {
    if (const int own = row % head_size; own < turned)
      order[row] = rows[row - own + 2 * (own % half) + own / half];
  }
  return order;
}

std::vector<StoredSegment> stored_qkv(const ModelSpec& spec, const TensorNames& names, int layer) {
  const AttentionSpec& attention = spec.layers[layer].attention;
  const ops::Heads heads = attention.heads;
  const std::string& value = attention.values_from_keys ? names.key : names.value;
  const std::string prefix = names.layer(layer);
  std::vector segments = names.qkv.empty()
                             ? std::vector{whole(prefix + names.query, heads.query_width()),
                                           whole(prefix + names.key, heads.kv_width()),
                                           whole(prefix + value, heads.kv_width())}
                             : fused_qkv(prefix + names.qkv, heads, names.qkv_by_group);
  // llama.cpp's converter reorders a layer without RoPE as it does the others.
  const int own = attention.rope.dimensions;
  const int turned = own > 0 ? own : spec.main_rope().dimensions;
  for (int index = 0; names.rope_pairs && index < 2; ++index)
    segments[index].rows = pairs_to_halves(segments[index].rows, heads.size, turned);
  if (attention.borrows_kv) segments.resize(1);
  return segments;
}

}  // namespace

bool StoredSegment::is_whole_module() const {
  return std::ssize(rows) == module_rows && std::ranges::is_sorted(rows);
}

std::vector<StoredSegment> stored_segments(const ModelSpec& spec, const TensorNames& names,
                                           const Projection& projection) {
  using enum Part;
  const Part part = projection.part;
  if (part == Qkv) return stored_qkv(spec, names, projection.layer);
  const std::string prefix = names.layer(projection.layer);
  const int rows = projection.outputs();
  if (part == AttentionOutput) return {whole(prefix + names.attention_output, rows)};
  if (part == LayerInputGate) return {whole(prefix + names.layer_input_gate, rows)};
  if (part == LayerInputOutput) return {whole(prefix + names.layer_input_output, rows)};
  if (spec.layers[projection.layer].experts) {
    const std::string& first = part == Gate ? names.shared_gate_projection : names.shared_up;
    return {whole(prefix + (part == Down ? names.shared_down : first), rows)};
  }
  if (part == Down) return {whole(prefix + names.down, rows)};
  if (names.gate_up.empty()) return {whole(prefix + (part == Gate ? names.gate : names.up), rows)};
  return {
      {prefix + names.gate_up, 2 * rows, quant::Range{part == Gate ? 0 : rows, rows}.members()}};
}

}  // namespace chaski::model
