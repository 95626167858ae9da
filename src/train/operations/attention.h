#pragma once

#include "backend/ops.h"
#include "ops/positions.h"
#include "train/operations/pass.h"
#include "train/operations/tape.h"

// Everything that these take by reference must outlive the tape.
namespace chaski::train {

/// RoPE, with the rotations of every position that a pass can have.
class Rope {
 public:
  Rope(Workspace& workspace, ops::Positions positions);

  const ops::Positions& positions() const { return positions_; }

  /// Rotates each head. Queries are also scaled by their position, in a model that does so.
  Tensor forward(Tape& tape, const Pass& pass, const Tensor& in, int head_size,
                 bool is_query) const;

 private:
  ops::Positions positions_;
  Rows rotations_;  ///< [position][cosines, sines]
};

/// Causal attention within each sequence. `slopes` are ALiBi's, or empty.
Tensor attend(Tape& tape, const Pass& pass, const backend::AttentionParams& params,
              const std::vector<float>& slopes, const Tensor& queries, const Tensor& keys,
              const Tensor& values);

/// Adds each head of `in` to the head `shared_head(head)` of the gradient, if there is one.
void add_to_shared_heads(Workspace& workspace, const Rows& in, int head_size,
                         const std::function<int(int)>& shared_head, const Gradient& gradient);

}  // namespace chaski::train
