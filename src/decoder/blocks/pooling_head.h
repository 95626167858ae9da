#pragma once

#include <cmath>
#include <vector>

#include "decoder/blocks/block_input.h"

namespace chaski::decoder {

/// Turns the end of the residual stream into a vector for each of the step's outputs.
class PoolingHead {
 public:
  PoolingHead(const Workspace& workspace, const model::PoolingSpec& spec,
              const model::ModelWeights& weights, Progress& progress)
      : sampler_(workspace.device().sampler()),
        normed_(workspace.normed()),
        input_(workspace, weights.final_norm, weights.final_gates, progress) {
    backend::Buffer* input = &normed_;
    for (int index = 0; const model::DenseSpec& dense : spec.dense) {
      const BufferKey key = dense_buffer(spec, index);
      backend::Buffer& output = workspace.buffer(key.use, key.columns);
      dense_.push_back({dense.normalizes_input ? unit_norm(workspace, dense.inputs) : nullptr,
                        Linear(workspace, weights.pooling_head[index++], *input, progress),
                        dense.activation, &output});
      input = &output;
    }
  }

  /// vector = dense(mean(norm(hidden))), where the mean is over an output's pooled rows. If only
  /// the outputs' own rows are left, it has one row each.
  void forward(Pass pass, View hidden, int outputs) const {  // [row][hidden]
    input_.forward(pass, hidden, pass.view(normed_));
    if (!pass.holds_outputs) pass.ops.average_output_rows(pass.view(normed_));
    pass.rows = outputs;
    pass.holds_outputs = true;
    View vectors = pass.view(normed_);  // [output][hidden]
    for (const auto& [norm, linear, activation, output] : dense_) {
      if (norm) pass.ops.norm(vectors, *norm, vectors);
      linear.forward(pass, vectors, pass.view(*output));
      vectors = pass.view(*output);
      if (activation) pass.ops.activate(*activation, nullptr, vectors);
    }
    sampler_.keep_vectors(vectors);
  }

 private:
  struct Dense {
    Norm norm;  ///< of its input, or null
    Linear linear;
    std::optional<ops::Activation> activation;
    backend::Buffer* output;
  };

  /// An RMS norm that scales a vector to length 1.
  static Norm unit_norm(const Workspace& workspace, int size) {
    constexpr float kEpsilon = 1e-30F;
    const ops::NormWeights weights{std::vector(size, 1 / std::sqrt(static_cast<float>(size)))};
    return workspace.device().upload(weights, kEpsilon);
  }

  backend::Sampler& sampler_;
  backend::Buffer& normed_;
  BlockInput input_;
  std::vector<Dense> dense_;
};

}  // namespace chaski::decoder
