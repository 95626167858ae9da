#pragma once

#include <cmath>
#include <memory>
#include <optional>

#include "decoder/blocks/mlp.h"

namespace chaski::decoder {

/// A mixture of experts: Σ weight × expert(x) over the experts that a router chooses for each row,
/// and the shared expert if there is one.
class ExpertsBlock {
 public:
  ExpertsBlock(const LayerSource& layer, const model::ExpertsSpec& spec)
      : spec_(spec),
        has_ranks_(layer.workspace.spec().ranks > 1),
        normed_(layer.workspace.normed()),
        routes_(layer.workspace.buffer(Use::Routes, backend::route_columns(spec.routing))),
        out_(layer.workspace.buffer(Use::Branch, layer.workspace.spec().hidden)),
        mixed_(layer.workspace.optional_buffer(Use::Mixed, layer.workspace.spec().hidden)),
        router_(layer.workspace.device().upload_router(layer.weights.router, spec.routing)),
        experts_(layer.workspace.device().upload_experts(layer.weights.experts, layer.progress)) {
    if (layer.spec().mlp.width > 0) shared_.emplace(layer, layer.spec().mlp);
    if (layer.weights.expert_norms) load_norms(layer.workspace, *layer.weights.expert_norms);
  }

  View input(const Pass& pass) const { return pass.view(normed_); }

  /// `x` is the norm of `hidden`. Returns the output, summed over the ranks.
  View forward(const Pass& pass, View x, View hidden) const {  // [row][hidden]
    const View out = pass.view(out_), routes = pass.view(routes_);
    if (shared_) {
      shared_->forward(pass, x);
      shared_->output().forward(pass, shared_->output().input(pass), out);
    }
    if (spec_.own_norms) return add_with_own_norms(pass, hidden, out);

    pass.ops.route(x, *router_, routes);
    if (spec_.shared_gate) pass.ops.gate_shared_expert(*router_, routes, out);
    pass.ops.mix_experts(x, *router_, routes, *experts_, spec_.gating, shared_.has_value(), out);
    if (has_ranks_) pass.ops.sum_over_ranks(out);
    return out;
  }

 private:
  void load_norms(const Workspace& workspace, model::ExpertNorms norms) {
    for (float& scale : norms.router.scale)
      scale /= std::sqrt(static_cast<float>(workspace.spec().hidden));
    router_norm_ = workspace.upload(norms.router);
    input_norm_ = workspace.upload(norms.input);
    output_norm_ = workspace.upload(norms.output);
    shared_norm_ = workspace.upload(norms.shared_output);
  }

  /// shared = norm(shared) + norm(experts(norm(hidden))), routed by another norm of `hidden`
  View add_with_own_norms(const Pass& pass, View hidden, View shared) const {
    const View x = input(pass), routes = pass.view(routes_), mixed = pass.view(*mixed_);
    pass.ops.norm(hidden, *router_norm_, x);
    pass.ops.route(x, *router_, routes);
    pass.ops.norm(hidden, *input_norm_, x);
    pass.ops.mix_experts(x, *router_, routes, *experts_, spec_.gating, false, mixed);
    if (has_ranks_) pass.ops.sum_over_ranks(shared);
    if (has_ranks_) pass.ops.sum_over_ranks(mixed);
    pass.ops.norm(shared, *shared_norm_, shared);
    pass.ops.add_norm(mixed, *output_norm_, shared);
    return shared;
  }

  model::ExpertsSpec spec_;
  bool has_ranks_;
  backend::Buffer &normed_, &routes_, &out_;
  backend::Buffer* mixed_;
  std::unique_ptr<backend::Router> router_;
  std::unique_ptr<backend::Experts> experts_;
  std::optional<MlpBlock> shared_;
  Norm router_norm_, input_norm_, output_norm_, shared_norm_;
};

}  // namespace chaski::decoder
