#pragma once

#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {

inline constexpr float kLog2E = 1.44269504F;

CHASKI_DEVICE float times_sigmoid(float value, float of) {
  return value / (1 + ptx::exp2(-kLog2E * of));
}

/// `value` and `gate` have their biases.
CHASKI_DEVICE float activate(const Epilogue& epilogue, float value, float gate) {
  if (!epilogue.activates) return value;
  if (epilogue.activation == ops::Activation::Silu) return times_sigmoid(gate, gate) * value;
  if (epilogue.activation == ops::Activation::Gelu)
    return 0.5F * value * (1 + std::erf(value * 0.70710678F));
  return times_sigmoid(value, 1.59576912F * (value + 0.044715F * value * value * value));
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
