#pragma once

#include "decoder/blocks/block_input.h"
#include "decoder/blocks/embedding.h"

namespace chaski::decoder {

/// Turns the end of the residual stream into the step's results.
class Head {
 public:
  /// `embedding` serves if the weights have no head, and must outlive this.
  Head(const Workspace& workspace, const model::ModelWeights& weights, const Embedding& embedding,
       Progress& progress)
      : sampler_(workspace.device().sampler()),
        params_{workspace.spec().logit_scale, workspace.spec().logit_softcap},
        normed_(workspace.normed()),
        input_(workspace, weights.final_norm, weights.final_gates, progress),
        own_(weights.head
                 ? workspace.device().upload(*weights.head, backend::MatrixUse::Matmul, progress)
                 : nullptr),
        matrix_(own_ ? *own_ : embedding.table()) {}

  /// logits = softcap(scale × norm(hidden) × headᵀ), which the device samples from.
  void forward(const Pass& pass, View hidden) const {  // [output][hidden]
    input_.forward(pass, hidden, pass.view(normed_));
    sample(pass.view(normed_));
  }

  // The two halves of `forward`.
  const BlockInput& input() const { return input_; }
  void sample(View normed) const { sampler_.sample(normed, matrix_, params_); }

 private:
  backend::Sampler& sampler_;
  backend::LogitParams params_;
  backend::Buffer& normed_;
  BlockInput input_;
  std::unique_ptr<backend::Matrix> own_;
  const backend::Matrix& matrix_;
};

}  // namespace chaski::decoder
