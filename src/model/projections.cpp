#include "model/projections.h"

#include <numeric>

namespace chaski::model {

int Projection::outputs() const {
  return std::accumulate(segments.begin(), segments.end(), 0);
}

std::vector<Projection> projections_of(const ModelSpec& spec, int layer) {
  using enum Part;
  const auto& [attention, mlp, wiring, experts] = spec.layers[layer];
  const int queries = attention.heads.query_width(), keys = attention.heads.kv_width();
  const auto qkv = attention.borrows_kv ? std::vector{queries} : std::vector{queries, keys, keys};
  std::vector<Projection> all = {
      {layer, Qkv, spec.hidden, qkv, attention.qkv_bias},
      {layer, AttentionOutput, queries, {spec.hidden}, attention.output_bias}};
  if (mlp.width > 0) {
    if (mlp.gated) all.push_back({layer, Gate, spec.hidden, {mlp.width}, mlp.bias});
    all.push_back({layer, Up, spec.hidden, {mlp.width}, mlp.bias});
    all.push_back({layer, Down, mlp.width, {spec.hidden}, mlp.bias});
  }
  if (spec.layer_input_width > 0) {
    all.push_back({layer, LayerInputGate, spec.hidden, {spec.layer_input_width}, false});
    all.push_back({layer, LayerInputOutput, spec.layer_input_width, {spec.hidden}, false});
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
