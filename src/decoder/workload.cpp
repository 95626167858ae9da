#include "decoder/workload.h"

#include <algorithm>

#include "model/cache_layout.h"
#include "model/model.h"

namespace chaski::decoder {
namespace {

int count_position_tables(const model::ModelSpec& spec) {
  std::vector<ops::Positions> kinds;
  for (int index = 0; index < spec.layers_with_draft(); ++index) {
    ops::Positions own = spec.positions_of(index, spec.default_context());
    if (std::ranges::count(kinds, own) == 0) kinds.push_back(std::move(own));
  }
  return static_cast<int>(kinds.size());
}

void add_experts(const model::ExpertsSpec& spec, const model::LayerWeights& layer,
                 backend::Workload& workload) {
  const ops::Routing& routing = spec.routing;
  backend::ExpertLayer& own =
      workload.expert_layers.emplace_back(backend::ExpertLayer{routing, spec.gating});
  backend::ExpertSizes& sizes = workload.experts ? *workload.experts : workload.experts.emplace();
  sizes.experts = std::max(sizes.experts, routing.experts);
  sizes.chosen = std::max(sizes.chosen, routing.chosen);
  const auto add = [&](const ops::LinearWeights& matrix, int& widest) {
    const quant::WeightRows::Shape& shape = matrix.segments[0]->shape();
    const auto* tile = std::get_if<quant::TileFormat>(&shape.encoding);
    sizes.has_only_integers &= tile != nullptr && !tile->fp8;
    widest = std::max(widest, shape.stored_columns());
  };
  for (const auto& [gate, up, down] : layer.experts) {
    add(gate, sizes.inputs);
    add(up, sizes.inputs);
    add(down, sizes.width);
    own.experts.push_back({{gate.segments}, {up.segments}, {down.segments}});
  }
  workload.widest_input = std::max(workload.widest_input, sizes.width);
}

void add_mixer_buffers(const model::LayerSpec& layer, std::set<BufferKey>& keys) {
  if (const std::optional<ops::DeltaNetShape>& net = layer.delta_net) {
    keys.insert({{Use::Qkv, net->input_width()}, {Use::Attended, net->value_width()}});
    return;
  }
  const model::AttentionSpec& attention = layer.attention;
  keys.insert(
      {{Use::Qkv, attention.input_width()}, {Use::Attended, attention.heads.query_width()}});
  if (attention.index.size > 0)
    keys.insert({Use::Index, attention.index.query_width() + attention.index.size});
}

void add_layer_buffers(const model::ModelSpec& spec, const model::LayerSpec& layer,
                       bool takes_adapters, std::set<BufferKey>& keys) {
  const auto& [attention, mlp, wiring, experts, delta_net, ngrams] = layer;
  add_mixer_buffers(layer, keys);
  if (experts) keys.insert({Use::Routes, backend::route_columns(experts->routing)});
  if (experts && experts->own_norms) keys.insert({Use::Mixed, spec.hidden});
  if (mlp.width > 0) keys.insert({Use::Expanded, mlp.width});
  if (mlp.width > 0 && takes_adapters && mlp.gated) keys.insert({Use::Gates, mlp.width});
  if (spec.ranks > 1 || wiring.output_norms || wiring.output_scale != 1 || experts)
    keys.insert({Use::Branch, spec.hidden});
  if (ngrams) keys.insert({{Use::NgramTokens, 1}, {Use::Ngrams, ngrams->width}});
}

void add_layer(const model::ModelSpec& spec, const model::LayerSpec& layer,
               const model::LayerWeights& weights, backend::Workload& workload) {
  const model::AttentionSpec& attention = layer.attention;
  if (!layer.delta_net) workload.attention.push_back(params_of(attention, weights));
  if (layer.experts) add_experts(*layer.experts, weights, workload);
  if (!layer.delta_net && attention.index.size > 0)
    workload.extras.insert("block-sparse attention");
  if (layer.ngrams) workload.extras.insert("n-gram tables");
  // Padded, a rank's share of act-order columns can be as wide as all of them.
  const int mixed =
      layer.delta_net ? layer.delta_net->value_width() : attention.heads.query_width();
  workload.widest_input = std::max({workload.widest_input, mixed * spec.ranks, layer.mlp.width,
                                    layer.ngrams ? layer.ngrams->width : 0});
  workload.widest_sum = std::max(workload.widest_sum, layer.mlp.width);
}

}  // namespace

std::set<BufferKey> buffers_of(const model::ModelSpec& spec, bool takes_adapters) {
  std::set<BufferKey> keys = {{Use::Hidden, spec.residual_width()}, {Use::Normed, spec.hidden}};
  for (int index = 0; index < spec.layers_with_draft(); ++index)
    add_layer_buffers(spec, spec.layer(index), takes_adapters, keys);
  if (spec.streams > 1) {
    keys.insert({{Use::NormedStreams, spec.residual_width()},
                 {Use::StreamGates, spec.stream_gate_rank + spec.streams},
                 {Use::StreamRank, spec.stream_gate_rank},
                 {Use::StreamMix, spec.residual_width()},
                 {Use::Branch, spec.hidden}});
  }
  if (spec.draft_layer)
    keys.insert({{Use::Draft, spec.residual_width()},
                 {Use::Branch, spec.hidden},
                 {Use::Mixed, spec.hidden}});
  if (const int width = spec.layer_input_width; width > 0) {
    keys.insert({{Use::LayerInputs, spec.layer_count() * width},
                 {Use::LayerInputRows, spec.layer_count() * width},
                 {Use::Gates, width},
                 {Use::Expanded, width},
                 {Use::Branch, spec.hidden}});
  }
  for (int layer = 0; spec.pooling && layer < std::ssize(spec.pooling->dense); ++layer)
    keys.insert(dense_buffer(*spec.pooling, layer));
  return keys;
}

backend::AttentionParams params_of(const model::AttentionSpec& attention,
                                   const model::LayerWeights& weights) {
  return {.heads = attention.heads,
          .window = attention.window,
          .scale = attention.score_scale(),
          .softcap = attention.softcap,
          .sinks = weights.sinks,
          .index = attention.index,
          .is_causal = attention.is_causal};
}

backend::Workload workload_of(const model::Model& model, bool takes_adapters) {
  const model::ModelSpec& spec = model.spec;
  backend::Workload workload{.name = spec.architecture,
                             .dtype = model.dtype,
                             .typical_encoding = model.weights.typical().encoding(),
                             .widest_input = std::max(spec.residual_width(), spec.stream_gate_rank),
                             .widest_sum = spec.hidden,
                             .adapted_matmuls = spec.layer_count() * model::kParts,
                             .position_tables = count_position_tables(spec),
                             .cache_type = model.cache_type,
                             .cache = cache_layout_of(spec),
                             .state = state_layout_of(spec),
                             .vocabulary = spec.vocabulary,
                             .ranks = spec.ranks,
                             .own_tokens = spec.own_tokens()};
  for (const BufferKey& key : buffers_of(spec, takes_adapters))
    workload.buffers.push_back(key.spec());
  for_each_dense_linear(model.weights, [&](const ops::LinearWeights& matrix) {
    workload.matrices.push_back(matrix);
  });
  int index = 0;
  for_each_layer(model.weights, [&](const model::LayerWeights& weights) {
    add_layer(spec, spec.layer(index++), weights, workload);
  });
  workload.has_draft_head = model.weights.draft_head.has_value();
  workload.pools = spec.pooling.has_value();
  if (workload.pools) workload.extras.insert("a pooling head");
  for (const ops::LinearWeights& dense : model.weights.pooling_head)
    workload.widest_input = std::max(workload.widest_input, dense.segments[0]->columns());
  if (spec.streams > 1) workload.extras.insert("several residual streams");
  workload.widest_input = std::max(workload.widest_input, spec.layer_input_width);
  return workload;
}

}  // namespace chaski::decoder
