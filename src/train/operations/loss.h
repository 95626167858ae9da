#pragma once

#include "train/operations/linear.h"

namespace chaski::train {

/// logits = softcap(scale × hidden × headᵀ)
struct LogitScaling {
  float scale, softcap;
};

/// The cross-entropy of each token's target, or 0 where it has none. If the tape records, `weight`
/// times their gradients are added at once, to the head's and to `hidden`'s. Only a piece of the
/// logits exists at a time.
std::vector<float> cross_entropy(Tape& tape, const Pass& pass, const Tensor& hidden,
                                 const Linear& head, LogitScaling scaling, float weight);

}  // namespace chaski::train
