#pragma once

#include <memory>

#include "decoder/linear.h"

namespace chaski::decoder {

/// A gated delta net. Each head has a matrix S, which stands for all the tokens before.
class DeltaNetBlock {
 public:
  DeltaNetBlock(const LayerSource& layer, const ops::DeltaNetShape& shape,
                const ops::DeltaNetWeights& weights)
      : projected_(layer.workspace.buffer(Use::Qkv, shape.input_width())),
        net_(layer.workspace.device().upload_delta_net(shape, weights,
                                                       layer.workspace.spec().norm_epsilon)),
        input_(layer, model::Part::Qkv, layer.workspace.normed()),
        output_(layer, model::Part::AttentionOutput,
                layer.workspace.buffer(Use::Attended, shape.value_width())) {}

  View input(const Pass& pass) const { return input_.input(pass); }

  /// With q, k and v convolved, S ← αS + k ⊗ β(v − αSᵀk). The input of `output` is norm(Sᵀq) ×
  /// activation(gate).
  void forward(const Pass& pass, View x) const {   // [row][hidden]
    const View projected = pass.view(projected_);  // [row][q, k, v, gate, β, α]
    input_.forward(pass, x, projected);
    pass.ops.delta_net(*net_, projected, output_.input(pass));  // [row][value heads × value size]
  }

  /// The last projection, which Residual runs.
  const Linear& output() const { return output_; }

 private:
  backend::Buffer& projected_;
  std::unique_ptr<backend::DeltaNet> net_;
  Linear input_, output_;
};

}  // namespace chaski::decoder
