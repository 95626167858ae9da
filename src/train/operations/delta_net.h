#pragma once

#include "ops/state.h"
#include "ops/weights.h"
#include "train/operations/pass.h"
#include "train/operations/tape.h"

// The parts of a gated delta net that see earlier tokens. Their weights are frozen. Everything that
// they take by reference must outlive the tape.
namespace chaski::train {

/// A causal convolution of each column by itself. `taps` is [tap][column], with the last on the
/// current token.
Tensor convolve(Tape& tape, const Pass& pass, const std::vector<float>& taps, const Tensor& in);

struct DeltaInputs {
  Tensor queries, keys, values;
  Tensor rates;  ///< each head's write strength and then each one's time step, before activation
};

/// S ← αS + k ⊗ β(v − αSᵀk) for each token, which then gives Sᵀq.
Tensor delta_rule(Tape& tape, const Pass& pass, const ops::DeltaNetShape& shape,
                  const ops::DeltaNetWeights& weights, const DeltaInputs& inputs);

}  // namespace chaski::train
