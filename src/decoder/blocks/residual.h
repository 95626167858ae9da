#pragma once

#include "decoder/blocks/block_input.h"

namespace chaski::decoder {

/// Adds a block's output to the residual stream. It runs the block's last projection itself, so
/// that the two can be one operation.
class Residual {
 public:
  Residual(const Workspace& workspace, const std::optional<ops::NormWeights>& norm, float scale)
      : norm_(workspace.upload(norm)),
        scale_(scale),
        has_ranks_(workspace.spec().ranks > 1),
        branch_(workspace.optional_buffer(Use::Branch, workspace.spec().hidden)),
        stream_gates_(stream_gates_of(workspace)),
        first_gate_(workspace.spec().stream_gate_rank) {}

  /// hidden += norm(output), or hidden += scale × output. Each of several streams gains its gate ×
  /// output.
  void add(const Pass& pass, const Linear& output, View hidden) const {
    if (!norm_ && scale_ == 1 && !has_ranks_ && stream_gates_ == nullptr)
      return output.add_to(pass, output.input(pass), hidden);
    const View branch = pass.view(*branch_);  // [row][hidden]
    output.forward(pass, output.input(pass), branch);
    if (has_ranks_) pass.ops.sum_over_ranks(branch);
    add(pass, branch, hidden);
  }

  /// The same for an output that is whole already.
  void add(const Pass& pass, View output, View hidden) const {
    if (stream_gates_ != nullptr)
      return pass.ops.add_to_streams(output, pass.view(*stream_gates_), first_gate_, hidden);
    norm_ ? pass.ops.add_norm(output, *norm_, hidden) : pass.ops.add(output, scale_, hidden);
  }

 private:
  Norm norm_;
  float scale_;
  bool has_ranks_;
  backend::Buffer* branch_;
  backend::Buffer* stream_gates_;
  int first_gate_;
};

}  // namespace chaski::decoder
