#pragma once

#include <optional>
#include <utility>

#include "decoder/linear.h"

namespace chaski::decoder {

/// Where BlockInput leaves the gates by which Residual adds the block's output to several streams.
inline backend::Buffer* stream_gates_of(const Workspace& workspace) {
  const model::ModelSpec& spec = workspace.spec();
  return workspace.optional_buffer(Use::StreamGates, spec.stream_gate_rank + spec.streams);
}

/// What a block or a head reads of the residual stream: its norm, or a gated mean of several
/// streams.
class BlockInput {
 public:
  /// For a block of a layer. `down` and `up` are the parts that make its gates.
  BlockInput(const LayerSource& layer, const ops::NormWeights& norm, model::Part down,
             model::Part up)
      : workspace_(layer.workspace), norm_(workspace_.upload(norm)) {
    if (workspace_.spec().streams > 1)
      gates_.emplace(Linear(layer, down, normed_streams()), Linear(layer, up, rank()));
  }

  /// For a head.
  BlockInput(const Workspace& workspace, const ops::NormWeights& norm,
             const std::optional<model::StreamGateWeights>& gates, Progress& progress)
      : workspace_(workspace), norm_(workspace.upload(norm)) {
    if (gates)
      gates_.emplace(Linear(workspace, gates->down, normed_streams(), progress),
                     Linear(workspace, gates->up, rank(), progress));
  }

  /// out = norm(hidden). With n streams, of which N is the norms, it is the mean of N ×
  /// sigmoid(up(silu(down(N) / n))).
  void forward(const Pass& pass, View hidden, View out) const {  // [row][streams × hidden]
    if (!gates_) return pass.ops.norm(hidden, *norm_, out);
    const model::ModelSpec& spec = workspace_.spec();
    const auto& [down, up] = *gates_;
    const View normed = down.input(pass), activated = up.input(pass);
    const View lowered = pass.view(*stream_gates_of(workspace_));  // [row][rank + streams]
    const View gates = pass.view(workspace_.buffer(Use::StreamMix, spec.residual_width()));
    pass.ops.norm_streams(hidden, *norm_, spec.streams, normed);
    down.forward(pass, normed, lowered);
    pass.ops.scale(1 / static_cast<float>(spec.streams), lowered);
    pass.ops.copy_columns(lowered, 0, activated);
    pass.ops.activate(ops::Activation::Silu, nullptr, activated);
    up.forward(pass, activated, gates);
    pass.ops.mix_streams(normed, gates, out);
  }

 private:
  backend::Buffer& normed_streams() const {
    return workspace_.buffer(Use::NormedStreams, workspace_.spec().residual_width());
  }
  backend::Buffer& rank() const {
    return workspace_.buffer(Use::StreamRank, workspace_.spec().stream_gate_rank);
  }

  const Workspace& workspace_;
  Norm norm_;
  std::optional<std::pair<Linear, Linear>> gates_;
};

}  // namespace chaski::decoder
