#pragma once

#include "decoder/linear.h"

namespace chaski::decoder {

/// down(activation(gate(x)) × up(x)), or down(activation(up(x))) with no gate.
class MlpBlock {
 public:
  MlpBlock(const LayerSource& layer, const model::MlpSpec& spec)
      : expand_(layer, spec, layer.workspace.normed()),
        down_(layer, model::Part::Down, layer.workspace.buffer(Use::Expanded, spec.width)) {}

  View input(const Pass& pass) const { return expand_.input(pass); }

  /// Makes the input of `output`.
  void forward(const Pass& pass, View x) const {  // [row][hidden]
    expand_.forward(pass, x, down_.input(pass));  // [row][width]
  }

  /// The last projection, which Residual runs.
  const Linear& output() const { return down_; }

 private:
  ActivatedLinear expand_;
  Linear down_;
};

}  // namespace chaski::decoder
