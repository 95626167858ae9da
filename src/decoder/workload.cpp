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

}  // namespace

std::set<BufferKey> buffers_of(const model::ModelSpec& spec, bool takes_adapters) {
  std::set<BufferKey> keys = {{Use::Hidden, spec.hidden}, {Use::Normed, spec.hidden}};
  for (const auto& [attention, mlp, wiring] : spec.layers) {
    keys.insert({Use::Qkv, attention.heads.qkv_width()});
    keys.insert({Use::Attended, attention.heads.query_width()});
    keys.insert({Use::Expanded, mlp.width});
    if (takes_adapters && mlp.gated) keys.insert({Use::Gates, mlp.width});
    if (spec.ranks > 1 || wiring.output_norms || wiring.output_scale != 1)
      keys.insert({Use::Branch, spec.hidden});
  }
  return keys;
}

backend::AttentionParams params_of(const model::AttentionSpec& attention) {
  return {attention.heads, attention.window, attention.score_scale(), attention.softcap};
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
  for_each_linear(model.weights,
                  [&](const ops::LinearWeights& matrix) { workload.matrices.push_back(matrix); });
  for (const auto& [attention, mlp, wiring] : spec.layers) {
    workload.attention.push_back(params_of(attention));
    // Padded, a rank's share of act-order columns can be as wide as all of them.
    workload.widest_input =
        std::max({workload.widest_input, attention.heads.query_width() * spec.ranks, mlp.width});
    workload.widest_sum = std::max(workload.widest_sum, mlp.width);
  }
  return workload;
}

}  // namespace chaski::decoder
