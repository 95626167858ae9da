#include "model/sharding/shard.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/units.h"
#include "model/linear.h"

namespace chaski::model {
namespace {

using quant::Range;

constexpr double kMaxImbalance = 1.04;

bool divides(const ModelSpec& spec, int ranks) {
  return spec.heads % ranks == 0 && (spec.kv_heads % ranks == 0 || ranks % spec.kv_heads == 0) &&
         ranks <= spec.feed_forward;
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
std::array<Range, 3> share_of_qkv(const ModelSpec& whole, int rank, int ranks) {
  const int queries = whole.query_width() / ranks;
  const int width = std::max(1, whole.kv_heads / ranks) * whole.head_size;
  const int keys = whole.query_width() + rank * whole.kv_heads / ranks * whole.head_size;
  return {{{rank * queries, queries}, {keys, width}, {keys + whole.kv_width(), width}}};
}

/// With act-order, a rank takes whole groups, and the rows that make their inputs in that order.
std::vector<int> share_of_mlp(Range share, const LayerWeights& layer) {
  const quant::ColumnOrder& stored = layer.down.segments.at(0)->shape().order;
  if (!stored) return share.members();
  std::vector<int> order = *stored;
  std::erase(order, quant::kPadding);
  return {order.begin() + share.first, order.begin() + share.end()};
}

void shard_attention(const ModelSpec& whole, const ModelSpec& own, LayerWeights& layer) {
  const auto [queries, keys, values] = share_of_qkv(whole, own.rank, own.ranks);
  layer.qkv = stack(
      {outputs_of(layer.qkv, queries), outputs_of(layer.qkv, keys), outputs_of(layer.qkv, values)});
  quant::Weights& output = layer.attention_output.segments.at(0);
  output = quant::sliced_columns(output, queries);
}

void shard_mlp(Range share, LayerWeights& layer) {
  quant::Weights& down = layer.down.segments.at(0);
  if (!down->shape().order) {
    down = quant::sliced_columns(down, share);
    layer.up = outputs_of(layer.up, share);
    if (layer.gate) layer.gate = outputs_of(*layer.gate, share);
    return;
  }
  const std::vector<int> own = share_of_mlp(share, layer);
  down = down->with_columns(own);
  layer.up = pick(layer.up, own);
  if (layer.gate) layer.gate = pick(*layer.gate, own);
}

}  // namespace

std::vector<int> possible_ranks(const ModelSpec& spec) {
  std::vector<int> sizes = Range{1, spec.heads}.members();
  std::erase_if(sizes, [&](int size) { return !divides(spec, size); });
  return sizes;
}

void check_ranks(const ModelSpec& spec, int ranks) {
  if (ranks >= 1 && divides(spec, ranks)) return;
  fail("--tensor-parallel-size {} does not divide {} attention heads and {} KV heads; use {}",
       ranks, spec.heads, spec.kv_heads, fmt::join(possible_ranks(spec), ", "));
}

Model shard_of(Model whole, int rank, int ranks) {
  check_ranks(whole.spec, ranks);
  if (ranks == 1) return whole;
  const Range width = share_of_width(whole.spec.feed_forward, rank, ranks);
  ModelSpec own = whole.spec;
  own.rank = rank;
  own.ranks = ranks;
  own.heads /= ranks;
  own.kv_heads = std::max(1, own.kv_heads / ranks);
  own.feed_forward = width.count;

  ModelWeights& weights = whole.weights;
  shard_vocabulary(own, weights.embedding);
  if (weights.head) shard_vocabulary(own, *weights.head);
  for (LayerWeights& layer : weights.layers) {
    shard_attention(whole.spec, own, layer);
    shard_mlp(width, layer);
    if (rank == 0) continue;
    // A sum over the ranks has each bias once.
    layer.attention_output.bias.clear();
    layer.down.bias.clear();
  }
  whole.spec = own;
  return whole;
}

Adapter shard_of(Adapter adapter, const Model& whole, int rank, int ranks) {
  using enum Part;
  const std::array heads = share_of_qkv(whole.spec, rank, ranks);
  std::vector<int> qkv;
  for (const Range part : heads) std::ranges::copy(part.members(), std::back_inserter(qkv));
  for (int layer = 0; layer < whole.spec.layers; ++layer) {
    const std::vector<int> mlp = share_of_mlp(share_of_width(whole.spec.feed_forward, rank, ranks),
                                              whole.weights.layers[layer]);
    const auto at = [&](Part matmul) -> ops::LowRank& {
      return adapter.matmuls[Adapter::index_of(layer, matmul)];
    };
    at(Qkv) = at(Qkv).with_outputs(qkv);
    at(AttentionOutput) = at(AttentionOutput).with_inputs(heads[0].members());
    at(Gate) = at(Gate).with_outputs(mlp);
    at(Up) = at(Up).with_outputs(mlp);
    at(Down) = at(Down).with_inputs(mlp);
  }
  return adapter;
}

}  // namespace chaski::model
