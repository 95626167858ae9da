#include "model/projections.h"

#include <numeric>
#include <utility>

namespace chaski::model {
namespace {

std::vector<Projection> of_attention(const AttentionSpec& attention, int hidden, int layer) {
  const int queries = attention.heads.query_width(), keys = attention.heads.kv_width();
  auto qkv = attention.borrows_kv ? std::vector{queries} : std::vector{queries, keys, keys};
  if (attention.output_gate) qkv.push_back(queries);
  std::vector<Projection> all = {
      {layer, Part::Qkv, hidden, qkv, attention.qkv_bias},
      {layer, Part::AttentionOutput, queries, {hidden}, attention.output_bias}};
  if (const ops::IndexShape& index = attention.index; index.size > 0)
    all.push_back({layer, Part::Index, hidden, {index.query_width() + index.size}, false});
  return all;
}

std::vector<Projection> of_delta_net(const ops::DeltaNetShape& net, int hidden, int layer) {
  const int keys = net.key_width(), values = net.value_width(), heads = net.value_heads;
  return {{layer, Part::Qkv, hidden, {keys, keys, values, values, heads, heads}, false},
          {layer, Part::AttentionOutput, values, {hidden}, false}};
}

}  // namespace

int Projection::outputs() const {
  return std::accumulate(segments.begin(), segments.end(), 0);
}

std::vector<Projection> projections_of(const ModelSpec& spec, int layer) {
  using enum Part;
  const LayerSpec& own = spec.layer(layer);
  const MlpSpec& mlp = own.mlp;
  std::vector<Projection> all = own.delta_net ? of_delta_net(*own.delta_net, spec.hidden, layer)
                                              : of_attention(own.attention, spec.hidden, layer);
  if (mlp.width > 0) {
    if (mlp.gated) all.push_back({layer, Gate, spec.hidden, {mlp.width}, mlp.bias});
    all.push_back({layer, Up, spec.hidden, {mlp.width}, mlp.bias});
    all.push_back({layer, Down, mlp.width, {spec.hidden}, mlp.bias});
  }
  if (spec.layer_input_width > 0) {
    all.push_back({layer, LayerInputGate, spec.hidden, {spec.layer_input_width}, false});
    all.push_back({layer, LayerInputOutput, spec.layer_input_width, {spec.hidden}, false});
  }
  if (spec.streams > 1) {
    const int width = spec.residual_width(), rank = spec.stream_gate_rank;
    for (const auto& [down, up] :
         {std::pair(AttentionStreamsDown, AttentionStreamsUp), {MlpStreamsDown, MlpStreamsUp}}) {
      all.push_back({layer, down, width, {rank, spec.streams}, false});
      all.push_back({layer, up, rank, {width}, false});
    }
  }
  if (own.ngrams) {
    all.push_back({layer, NgramKey, own.ngrams->width, {spec.residual_width()}, false});
    all.push_back({layer, NgramValue, own.ngrams->width, {spec.hidden}, false});
  }
  return all;
}

std::vector<Projection> projections_of(const ModelSpec& spec) {
  std::vector<Projection> all;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (Projection& projection : projections_of(spec, layer)) all.push_back(std::move(projection));
  }
  return all;
}

}  // namespace chaski::model
