#include "decoder/workload.h"

#include <algorithm>

#include "model/cache_layout.h"
#include "model/model.h"

namespace chaski::decoder {
namespace {

int count_position_tables(const model::ModelSpec& spec) {
  std::vector<ops::Positions> kinds;
  for (int index = 0; index < spec.layer_count(); ++index) {
    ops::Positions own = spec.positions_of(index, spec.default_context());
    if (std::ranges::count(kinds, own) == 0) kinds.push_back(std::move(own));
  }
  return static_cast<int>(kinds.size());
}

void add_experts(const ops::Routing& routing, const model::LayerWeights& layer,
                 backend::Workload& workload) {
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
  }
  workload.widest_input = std::max(workload.widest_input, sizes.width);
}

}  // namespace

std::set<BufferKey> buffers_of(const model::ModelSpec& spec, bool takes_adapters) {
  std::set<BufferKey> keys = {{Use::Hidden, spec.hidden}, {Use::Normed, spec.hidden}};
  for (const auto& [attention, mlp, wiring, experts, delta_net, ngrams] : spec.layers) {
    keys.insert({Use::Qkv, attention.heads.qkv_width()});
    keys.insert({Use::Attended, attention.heads.query_width()});
    if (experts) keys.insert({Use::Routes, backend::route_columns(experts->routing)});
    if (experts && experts->own_norms) keys.insert({Use::Mixed, spec.hidden});
    if (mlp.width > 0) keys.insert({Use::Expanded, mlp.width});
    if (mlp.width > 0 && takes_adapters && mlp.gated) keys.insert({Use::Gates, mlp.width});
    if (spec.ranks > 1 || wiring.output_norms || wiring.output_scale != 1 || experts)
      keys.insert({Use::Branch, spec.hidden});
  }
  if (const int width = spec.layer_input_width; width > 0) {
    keys.insert({{Use::LayerInputs, spec.layer_count() * width},
                 {Use::LayerInputRows, spec.layer_count() * width},
                 {Use::Gates, width},
                 {Use::Expanded, width},
                 {Use::Branch, spec.hidden}});
  }
  return keys;
}

backend::AttentionParams params_of(const model::AttentionSpec& attention,
                                   const model::LayerWeights& weights) {
  return {attention.heads, attention.window, attention.score_scale(), attention.softcap,
          weights.sinks};
}

backend::Workload workload_of(const model::Model& model, bool takes_adapters) {
  const model::ModelSpec& spec = model.spec;
  backend::Workload workload{.name = spec.architecture,
                             .dtype = model.dtype,
                             .typical_encoding = model.weights.typical().encoding(),
                             .widest_input = spec.hidden,
                             .widest_sum = spec.hidden,
                             .adapted_matmuls = spec.layer_count() * model::kParts,
                             .position_tables = count_position_tables(spec),
                             .cache_type = model.cache_type,
                             .cache = cache_layout_of(spec),
                             .vocabulary = spec.vocabulary,
                             .ranks = spec.ranks,
                             .own_tokens = spec.own_tokens()};
  for (const BufferKey& key : buffers_of(spec, takes_adapters))
    workload.buffers.push_back(key.spec());
  for_each_dense_linear(model.weights, [&](const ops::LinearWeights& matrix) {
    workload.matrices.push_back(matrix);
  });
  for (int index = 0;
       const auto& [attention, mlp, wiring, experts, delta_net, ngrams] : spec.layers) {
    const model::LayerWeights& weights = model.weights.layers[index++];
    workload.attention.push_back(params_of(attention, weights));
    if (experts) add_experts(experts->routing, weights, workload);
    if (attention.borrows_kv) workload.extras.insert("layers that share a KV cache");
    if (attention.value_norm) workload.extras.insert("norms on its values");
    // Padded, a rank's share of act-order columns can be as wide as all of them.
    workload.widest_input =
        std::max({workload.widest_input, attention.heads.query_width() * spec.ranks, mlp.width});
    workload.widest_sum = std::max(workload.widest_sum, mlp.width);
  }
  if (spec.layer_input_width > 0) workload.extras.insert("layer inputs");
  workload.widest_input = std::max(workload.widest_input, spec.layer_input_width);
  return workload;
}

}  // namespace chaski::decoder
