#include "model/sharding/shard.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/units.h"
#include "model/linear.h"

namespace chaski::model {
namespace {

using quant::Range;
using enum Part;

constexpr double kMaxImbalance = 1.04;

bool divides(const ModelSpec& spec, int ranks) {
  return std::ranges::all_of(spec.layers, [ranks](const LayerSpec& layer) {
    const ops::Heads& heads = layer.attention.heads;
    return heads.queries % ranks == 0 && (heads.kv % ranks == 0 || ranks % heads.kv == 0) &&
           (layer.mlp.width == 0 || ranks <= layer.mlp.width) &&
           (!layer.experts || ranks <= layer.experts->width);
  });
}

/// Cut at the roundest places that leave the ranks about even, so that groups stay whole.
Range share_of_width(int width, int rank, int ranks) {
  int unit = quant::kTileWidth;
  while (unit > 1 && (divide_up(width, unit * ranks) * unit * ranks > width * kMaxImbalance ||
                      divide_up(width, unit) < ranks))
    unit /= 2;
  const auto boundary = [&](std::int64_t before) {
    return std::min(width, static_cast<int>(divide_up(width, unit) * before / ranks) * unit);
  };
  return {boundary(rank), boundary(rank + 1) - boundary(rank)};
}

ops::LinearWeights outputs_of(const ops::LinearWeights& linear, Range wanted) {
  ops::LinearWeights part;
  for (int start = 0; const quant::Weights& segment : linear.segments) {
    const int first = std::max(wanted.first - start, 0);
    const int end = std::min(wanted.end() - start, segment->rows());
    if (first < end) part.segments.push_back(quant::sliced_rows(segment, {first, end - first}));
    start += segment->rows();
  }
  if (!linear.bias.empty())
    part.bias.assign(linear.bias.begin() + wanted.first, linear.bias.begin() + wanted.end());
  return part;
}

void shard_vocabulary(const ModelSpec& spec, ops::LinearWeights& linear) {
  linear.segments = {
      quant::sliced_rows(linear.segments.at(0), {spec.first_own_token(), spec.own_tokens()})};
  if (linear.bias.empty()) return;
  linear.bias.resize(std::size_t{1} * spec.ranks * spec.own_tokens());
  linear.bias = {linear.bias.begin() + spec.first_own_token(),
                 linear.bias.begin() + spec.first_own_token() + spec.own_tokens()};
}

/// Of the fused matmul, a rank's queries, keys and values.
std::array<Range, 3> share_of_qkv(ops::Heads whole, int rank, int ranks) {
  const int queries = whole.query_width() / ranks;
  const int width = std::max(1, whole.kv / ranks) * whole.size;
  const int keys = whole.query_width() + rank * whole.kv / ranks * whole.size;
  return {{{rank * queries, queries}, {keys, width}, {keys + whole.kv_width(), width}}};
}

/// With act-order, a rank takes whole groups, and the rows that make their inputs in that order.
std::vector<int> share_of_mlp(Range share, const ops::LinearWeights& down) {
  const quant::ColumnOrder& stored = down.segments.at(0)->shape().order;
  if (!stored) return share.members();
  std::vector<int> order = *stored;
  std::erase(order, quant::kPadding);
  return {order.begin() + share.first, order.begin() + share.end()};
}

void shard_attention(const AttentionSpec& attention, int rank, int ranks, LayerWeights& layer) {
  const ops::Heads whole = attention.heads;
  const auto [queries, keys, values] = share_of_qkv(whole, rank, ranks);
  ops::LinearWeights& qkv = layer.at(Qkv);
  qkv = attention.borrows_kv
            ? outputs_of(qkv, queries)
            : stack({outputs_of(qkv, queries), outputs_of(qkv, keys), outputs_of(qkv, values)});
  quant::Weights& output = layer.at(AttentionOutput).segments.at(0);
  output = quant::sliced_columns(output, queries);
  if (rank > 0) layer.at(AttentionOutput).bias.clear();
  if (layer.sinks.empty()) return;
  const auto first = layer.sinks.begin() + queries.first / whole.size;
  layer.sinks = {first, first + queries.count / whole.size};
}

/// `gate` is null for an MLP that has none.
void shard_mlp(Range share, int rank, ops::LinearWeights* gate, ops::LinearWeights& up,
               ops::LinearWeights& down) {
  quant::Weights& columns = down.segments.at(0);
  const bool has_order = columns->shape().order != nullptr;
  const std::vector<int> own = share_of_mlp(share, down);
  columns = has_order ? columns->with_columns(own) : quant::sliced_columns(columns, share);
  for (ops::LinearWeights* matrix : {gate, &up}) {
    if (matrix != nullptr) *matrix = has_order ? pick(*matrix, own) : outputs_of(*matrix, share);
  }
  // A sum over the ranks has each bias once.
  if (rank > 0) down.bias.clear();
}

void shard_layer(int rank, int ranks, LayerSpec& spec, LayerWeights& layer) {
  AttentionSpec& attention = spec.attention;
  MlpSpec& mlp = spec.mlp;
  std::optional<ExpertsSpec>& experts = spec.experts;
  shard_attention(attention, rank, ranks, layer);
  attention.heads.queries /= ranks;
  attention.heads.kv = std::max(1, attention.heads.kv / ranks);
  if (mlp.width > 0) {
    const Range width = share_of_width(mlp.width, rank, ranks);
    shard_mlp(width, rank, mlp.gated ? &layer.at(Gate) : nullptr, layer.at(Up), layer.at(Down));
    mlp.width = width.count;
  }
  if (experts) {
    const Range width = share_of_width(experts->width, rank, ranks);
    for (auto& [gate, up, down] : layer.experts) shard_mlp(width, rank, &gate, up, down);
    experts->width = width.count;
  }
}

}  // namespace

std::vector<int> possible_ranks(const ModelSpec& spec) {
  std::vector<int> sizes = Range{1, spec.layers[0].attention.heads.queries}.members();
  std::erase_if(sizes, [&](int size) { return !divides(spec, size); });
  return sizes;
}

void check_ranks(const ModelSpec& spec, int ranks) {
  if (ranks >= 1 && divides(spec, ranks)) return;
  const ops::Heads& heads = spec.layers[0].attention.heads;
  fail("--tensor-parallel-size {} does not divide {} attention heads and {} KV heads; use {}",
       ranks, heads.queries, heads.kv, fmt::join(possible_ranks(spec), ", "));
}

Model shard_of(Model whole, int rank, int ranks) {
  check_ranks(whole.spec, ranks);
  if (ranks == 1) return whole;
  ModelSpec& spec = whole.spec;
  spec.rank = rank;
  spec.ranks = ranks;
  shard_vocabulary(spec, whole.weights.embedding);
  if (whole.weights.head) shard_vocabulary(spec, *whole.weights.head);
  if (whole.weights.layer_inputs) shard_vocabulary(spec, whole.weights.layer_inputs->table);
  for (int layer = 0; layer < spec.layer_count(); ++layer)
    shard_layer(rank, ranks, spec.layers[layer], whole.weights.layers[layer]);
  return whole;
}

Adapter shard_of(Adapter adapter, const Model& whole, int rank, int ranks) {
  for (int layer = 0; layer < whole.spec.layer_count(); ++layer) {
    const LayerSpec& spec = whole.spec.layers[layer];
    const std::array heads = share_of_qkv(spec.attention.heads, rank, ranks);
    std::vector<int> qkv;
    for (const Range part : heads) std::ranges::copy(part.members(), std::back_inserter(qkv));
    if (spec.attention.borrows_kv) qkv.resize(heads[0].count);
    const auto at = [&](Part part) -> ops::LowRank& {
      return adapter.matmuls[index_of(layer, part)];
    };
    at(Qkv) = at(Qkv).with_outputs(qkv);
    at(AttentionOutput) = at(AttentionOutput).with_inputs(heads[0].members());
    if (spec.mlp.width == 0) continue;
    const std::vector<int> mlp = share_of_mlp(share_of_width(spec.mlp.width, rank, ranks),
                                              whole.weights.layers[layer].at(Down));
    at(Gate) = at(Gate).with_outputs(mlp);
    at(Up) = at(Up).with_outputs(mlp);
    at(Down) = at(Down).with_inputs(mlp);
  }
  return adapter;
}

}  // namespace chaski::model
