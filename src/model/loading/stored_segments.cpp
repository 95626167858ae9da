#include "model/loading/stored_segments.h"

#include <algorithm>

#include "quant/weight_rows.h"

namespace chaski::model {
namespace {

StoredSegment whole(std::string module, int rows) {
  return {std::move(module), rows, quant::Range{0, rows}.members()};
}

/// Where `rows` are if each run of `size` of them lies `offset` into a group of `period` rows.
std::vector<int> in_groups(std::vector<int> rows, int size, int period, int offset) {
  for (int& row : rows) row = row / size * period + offset + row % size;
  return rows;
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
  if (!attention.output_gate) return segments;
  // In Q's module, each head's gate follows its query.
  const int width = heads.query_width();
  segments[0] = {prefix + names.query, 2 * width,
                 in_groups(quant::Range{0, width}.members(), heads.size, 2 * heads.size, 0)};
  segments.push_back(
      {prefix + names.query, 2 * width,
       in_groups(quant::Range{0, width}.members(), heads.size, 2 * heads.size, heads.size)});
  return segments;
}

std::vector<StoredSegment> stored_delta_inputs(const ops::DeltaNetShape& net,
                                               const DeltaNetNames& names,
                                               const std::string& prefix) {
  const std::vector keys = quant::Range{0, net.key_width()}.members();
  const std::vector values = stored_value_order(net, names, net.value_size),
                    heads = stored_value_order(net, names, 1);

  // A fused module has `groups` runs of rows, each with its share of every part.
  const auto add_fused = [&](const std::string& module, int groups,
                             std::initializer_list<std::vector<int>> parts,
                             std::vector<StoredSegment>& out) {
    int rows = 0;
    for (const std::vector<int>& part : parts) rows += static_cast<int>(part.size());
    for (int offset = 0; const std::vector<int>& part : parts) {
      const int share = static_cast<int>(part.size()) / groups;
      out.push_back({prefix + module, rows, in_groups(part, share, rows / groups, offset)});
      offset += share;
    }
  };
  std::vector<StoredSegment> segments;
  if (names.qkv_and_gate.empty()) {
    add_fused(names.qkv, 1, {keys, keys, values}, segments);
    add_fused(names.gate, 1, {values}, segments);
  } else {
    add_fused(names.qkv_and_gate, net.key_heads, {keys, keys, values, values}, segments);
  }
  if (names.strength_and_step.empty()) {
    add_fused(names.strength, 1, {heads}, segments);
    add_fused(names.step, 1, {heads}, segments);
  } else {
    add_fused(names.strength_and_step, net.key_heads, {heads, heads}, segments);
  }
  return segments;
}

StoredSegment stored_delta_output(const ops::DeltaNetShape& net, const DeltaNetNames& names,
                                  const std::string& prefix, int rows) {
  StoredSegment output = whole(prefix + names.output, rows);
  output.columns = stored_value_order(net, names, net.value_size);
  if (std::ranges::is_sorted(output.columns)) output.columns.clear();
  return output;
}

/// The projections that only Qwen4 has, which no checkpoint names otherwise.
std::vector<StoredSegment> stored_qwen4_part(const Projection& projection,
                                             const std::string& prefix) {
  using enum Part;
  const Part part = projection.part;
  const int rows = projection.segments[0];
  if (part == Index) return {whole(prefix + "self_attn.indexer.index_qk_proj", rows)};
  if (part == NgramKey) return {whole(prefix + "ple.key_proj", rows)};
  if (part == NgramValue) return {whole(prefix + "ple.value_proj", rows)};
  const bool is_of_mlp = part == MlpStreamsDown || part == MlpStreamsUp;
  const std::string module = prefix + (is_of_mlp ? "mlp" : "attn") + "_hyper_connection.";
  if (projection.segments.size() == 1) return {whole(module + "input_mix_weight_up", rows)};
  return {whole(module + "input_mix_weight_down", rows),
          whole(module + "block_inject_weight", projection.segments[1])};
}

}  // namespace

bool StoredSegment::is_whole_module() const {
  return std::ssize(rows) == module_rows && std::ranges::is_sorted(rows);
}

std::vector<int> stored_value_order(const ops::DeltaNetShape& net, const DeltaNetNames& names,
                                    int size) {
  const int keys = net.key_heads, ratio = net.value_heads / keys;
  std::vector<int> order = quant::Range{0, net.value_heads * size}.members();
  if (net.cycles_key_heads == names.cycles_key_heads) return order;
  for (int& index : order) {
    const int head = index / size;
    const int stored = names.cycles_key_heads ? head % ratio * keys + head / ratio
                                              : head % keys * ratio + head / keys;
    index = stored * size + index % size;
  }
  return order;
}

std::vector<StoredSegment> stored_segments(const ModelSpec& spec, const TensorNames& names,
                                           const Projection& projection) {
  using enum Part;
  const Part part = projection.part;
  const std::string prefix = names.layer(projection.layer);
  const int rows = projection.outputs();
  if (const std::optional<ops::DeltaNetShape>& net = spec.layers[projection.layer].delta_net) {
    if (part == Qkv) return stored_delta_inputs(*net, names.delta_net, prefix);
    if (part == AttentionOutput) return {stored_delta_output(*net, names.delta_net, prefix, rows)};
  }
  if (part == Qkv) return stored_qkv(spec, names, projection.layer);
  if (part >= Index) return stored_qwen4_part(projection, prefix);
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
