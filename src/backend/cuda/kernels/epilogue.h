#pragma once

#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {

inline constexpr float kLog2E = 1.44269504F;

CHASKI_DEVICE float times_sigmoid(float value, float of) {
  return value * ptx::reciprocal(1 + ptx::exp2(-kLog2E * of));
}

CHASKI_DEVICE float activation_of(ops::Activation activation, float x) {
  if (activation == ops::Activation::Silu) return times_sigmoid(x, x);
  if (activation == ops::Activation::Sigmoid) return times_sigmoid(1, x);
  if (activation == ops::Activation::Gelu) return 0.5F * x * (1 + std::erf(x * 0.70710678F));
  return times_sigmoid(x, 1.59576912F * (x + 0.044715F * x * x * x));
}

/// `value` and `gate` have their biases.
CHASKI_DEVICE float activate(const Epilogue& epilogue, float value, float gate) {
  if (!epilogue.activates) return value;
  if (const float limit = epilogue.limit; limit != 0) {
    // These comparisons pass NaN on, which fmin and fmax would not.
    gate = gate > limit ? limit : gate;
    value = value > limit ? limit : value < -limit ? -limit : value;
    return (value + 1) * times_sigmoid(gate, epilogue.slope * gate);
  }
  const float activated = activation_of(epilogue.activation, epilogue.is_gated ? gate : value);
  return epilogue.is_gated ? activated * value : activated;
}

/// The whole epilogue, for the run at `column`.
CHASKI_DEVICE Floats<kRun> apply(const Epilogue& epilogue, int column, Floats<kRun> values,
                                 const Floats<kRun>& gates) {
  const Floats<kRun> biases = load_or_zeros(epilogue.bias, column);
  const Floats<kRun> gate_biases = load_or_zeros(epilogue.gate_bias, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    values[i] = activate(epilogue, values[i] + biases[i], gates[i] + gate_biases[i]);
  return values;
}

}  // namespace chaski::backend::cuda
