#pragma once

#include "train/operations/tape.h"

namespace chaski::train {

/// RMSNorm, or LayerNorm if it has a bias. Each run of `size` values in a row is normalised alone.
struct Norm {
  int size;
  float epsilon;
  /// The weights are `offset` + `scale`, which is one row or null.
  float offset = 0;
  const Tensor* scale = nullptr;
  const Tensor* bias = nullptr;

  Tensor forward(Tape& tape, const Tensor& in) const;
  /// For a matrix of weights, whose rows are not tokens.
  Tensor forward_weights(Tape& tape, const Tensor& in) const;
};

}  // namespace chaski::train
