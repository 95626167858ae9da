#include "model/sharding/shard.h"

#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/units.h"
#include "model/linear.h"

namespace chaski::model {
namespace {

using quant::Range;
using enum Part;

constexpr double kMaxImbalance = 1.04;

bool divides(const ops::DeltaNetShape& net, int ranks) {
  return net.value_heads % ranks == 0 &&
         (net.cycles_key_heads || net.key_heads % ranks == 0 || ranks % net.key_heads == 0);
}

bool divides(const ModelSpec& spec, int ranks) {
  return std::ranges::all_of(spec.layers, [ranks](const LayerSpec& layer) {
    const ops::Heads& heads = layer.attention.heads;
    return heads.queries % ranks == 0 && (heads.kv % ranks == 0 || ranks % heads.kv == 0) &&
           (layer.mlp.width == 0 || ranks <= layer.mlp.width) &&
           (!layer.experts || ranks <= layer.experts->width) &&
           (!layer.delta_net || divides(*layer.delta_net, ranks));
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

/// A rank's part of attention or of a delta net.
struct MixerShare {
  std::vector<Range> outputs;  ///< of the first matmul
  Range inputs;                ///< of the last
};

MixerShare share_of(const AttentionSpec& attention, int rank, int ranks) {
  const ops::Heads& whole = attention.heads;
  const int count = whole.query_width() / ranks;
  const Range queries{rank * count, count};
  if (attention.borrows_kv) return {{queries}, queries};
  const int width = std::max(1, whole.kv / ranks) * whole.size;
  const int keys = whole.query_width() + rank * whole.kv / ranks * whole.size;
  MixerShare share{{queries, {keys, width}, {keys + whole.kv_width(), width}}, queries};
  if (attention.output_gate) share.outputs.push_back({whole.qkv_width() + queries.first, count});
  return share;
}

/// A rank has neighbouring value heads, and the key heads that they use.
ops::DeltaNetShape shape_on_a_rank(ops::DeltaNetShape net, int ranks) {
  net.value_heads /= ranks;
  net.key_heads = net.cycles_key_heads ? std::min(net.key_heads, net.value_heads)
                                       : std::max(1, net.key_heads / ranks);
  return net;
}

MixerShare share_of(const ops::DeltaNetShape& whole, int rank, int ranks) {
  const ops::DeltaNetShape own = shape_on_a_rank(whole, ranks);
  const Range heads{rank * own.value_heads, own.value_heads};
  MixerShare share{.inputs = {heads.first * whole.value_size, own.value_width()}};
  // Key heads that cycle may run past the last one, and start again.
  const int first_key = whole.key_head_of(heads.first) * whole.key_size;
  const int before_end = std::min(own.key_width(), whole.key_width() - first_key);
  for (const int start : {0, whole.key_width()}) {
    share.outputs.push_back({start + first_key, before_end});
    if (before_end < own.key_width())
      share.outputs.push_back({start, own.key_width() - before_end});
  }
  for (const int start : {2 * whole.key_width(), whole.convolved_width()})
    share.outputs.push_back({start + share.inputs.first, share.inputs.count});
  const int rates = whole.convolved_width() + whole.value_width();
  for (const int start : {rates, rates + whole.value_heads})
    share.outputs.push_back({start + heads.first, heads.count});
  return share;
}

MixerShare mixer_share_of(const LayerSpec& layer, int rank, int ranks) {
  return layer.delta_net ? share_of(*layer.delta_net, rank, ranks)
                         : share_of(layer.attention, rank, ranks);
}

/// A rank's part of values that are in the order of the heads.
void keep_share(int rank, int ranks, std::vector<float>& values) {
  const auto count = std::ssize(values) / ranks;
  values = {values.begin() + rank * count, values.begin() + (rank + 1) * count};
}

/// With act-order, a rank takes whole groups, and the rows that make their inputs in that order.
std::vector<int> share_of_mlp(Range share, const ops::LinearWeights& down) {
  const quant::ColumnOrder& stored = down.segments.at(0)->shape().order;
  if (!stored) return share.members();
  std::vector<int> order = *stored;
  std::erase(order, quant::kPadding);
  return {order.begin() + share.first, order.begin() + share.end()};
}

void shard_delta_net(const ops::DeltaNetShape& whole, const MixerShare& share, int rank, int ranks,
                     ops::DeltaNetWeights& weights) {
  const std::vector all = std::exchange(weights.convolution, {});
  for (const Range channels : share.outputs) {
    if (channels.first >= whole.convolved_width()) break;
    weights.convolution.insert(weights.convolution.end(), all.begin() + channels.first * whole.taps,
                               all.begin() + channels.end() * whole.taps);
  }
  keep_share(rank, ranks, weights.decay_rates);
  keep_share(rank, ranks, weights.step_biases);
}

void shard_mixer(int rank, int ranks, LayerSpec& spec, LayerWeights& layer) {
  const MixerShare share = mixer_share_of(spec, rank, ranks);
  std::vector<ops::LinearWeights> parts;
  parts.reserve(share.outputs.size());
  for (const Range outputs : share.outputs) parts.push_back(outputs_of(layer.at(Qkv), outputs));
  layer.at(Qkv) = stack(parts);
  quant::Weights& output = layer.at(AttentionOutput).segments.at(0);
  output = quant::sliced_columns(output, share.inputs);
  if (rank > 0) layer.at(AttentionOutput).bias.clear();
  keep_share(rank, ranks, layer.sinks);

  ops::Heads& heads = spec.attention.heads;
  heads = {heads.queries / ranks, std::max(1, heads.kv / ranks), heads.size};
  if (!spec.delta_net || !layer.delta_net) return;
  shard_delta_net(*spec.delta_net, share, rank, ranks, *layer.delta_net);
  spec.delta_net = shape_on_a_rank(*spec.delta_net, ranks);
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
  MlpSpec& mlp = spec.mlp;
  std::optional<ExpertsSpec>& experts = spec.experts;
  shard_mixer(rank, ranks, spec, layer);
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
  if (spec.pooling && ranks > 1)
    fail("embedding models and rerankers run on one rank; leave out --tensor-parallel-size");
  if (ranks >= 1 && divides(spec, ranks)) return;
  const ops::Heads& heads = spec.layers[0].attention.heads;
  const std::optional<ops::DeltaNetShape>& net = spec.layers[0].delta_net;
  fail("--tensor-parallel-size {} does not divide {} attention heads and {} KV heads{}; use {}",
       ranks, heads.queries, heads.kv,
       net ? fmt::format(", and a delta net's {} value heads and {} key heads", net->value_heads,
                         net->key_heads)
           : "",
       fmt::join(possible_ranks(spec), ", "));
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
  if (spec.draft_layer && whole.weights.draft_head)
    shard_layer(rank, ranks, *spec.draft_layer, whole.weights.draft_head->layer);
  return whole;
}

Adapter shard_of(Adapter adapter, const Model& whole, int rank, int ranks) {
  for (int layer = 0; layer < whole.spec.layer_count(); ++layer) {
    const LayerSpec& spec = whole.spec.layers[layer];
    const MixerShare share = mixer_share_of(spec, rank, ranks);
    std::vector<int> qkv;
    for (const Range part : share.outputs)
      std::ranges::copy(part.members(), std::back_inserter(qkv));
    const auto at = [&](Part part) -> ops::LowRank& {
      return adapter.matmuls[index_of(layer, part)];
    };
    at(Qkv) = at(Qkv).with_outputs(qkv);
    at(AttentionOutput) = at(AttentionOutput).with_inputs(share.inputs.members());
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
