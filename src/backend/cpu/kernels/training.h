#pragma once

#include "backend/cpu/kernels/row_operations.h"
#include "backend/cpu/kernels/strided_matmul.h"

#ifdef CHASKI_COMPRESSES_BFLOAT16
#include "backend/cpu/kernels/compressed_bfloat16.h"
#endif

// training_kernels.h says what each of these does.
namespace chaski::backend::cpu {
namespace {

/// The floats go to the span's scratch.
inline void widen_plain_span(const SpanMatmul& span) {
  auto* out = reinterpret_cast<float*>(span.scratch);
  if (span.tile != nullptr && span.tile->fp8) {
    SpanFactors factors;
    factors.read(*span.tile, span.weights);
    widen(Fp8Weights{span.weights + factor_bytes(*span.tile), &factors,
                     __builtin_ctz(summed_columns(*span.tile))},
          span.columns, out);
  } else if (span.tile != nullptr) {
    dequantize(span, out);
  } else if (span.float_type == FloatType::F32) {
    std::memcpy(out, span.weights, sizeof(float) * span.columns * kBandRows);
  } else if (span.float_type == FloatType::F16) {
    widen(PlainWeights<Half>{reinterpret_cast<const Half*>(span.weights), kBandRows}, span.columns,
          out);
  } else {
    widen(PairedWeights{span.weights}, span.columns, out);
  }
}

inline void read_span(const SpanMatmul& span, float* out) {
  SpanMatmul whole = span;
  whole.scratch = reinterpret_cast<std::byte*>(out);
  whole.inputs = whole.scratch;
  // With so many tokens, a compressed span is expanded in one piece.
  whole.tokens = kSpanColumns;
#ifdef CHASKI_COMPRESSES_BFLOAT16
  if (span.header_bytes > 0) return multiply_compressed(whole, widen_plain_span);
#endif
  widen_plain_span(whole);
}

struct ValueAndSlope {
  Floats value, slope;
};

CHASKI_INLINE ValueAndSlope activation_at(const ops::Gating& gating, Floats x) {
  using enum ops::Activation;
  if (gating.activation == Gelu) {
    const Floats share = normal_share(x);
    return {x * share, share + x * 0.39894228F * exponential(-0.5F * x * x)};
  }
  // The others are a sigmoid of some power, most of them times x.
  const bool is_tanh = gating.activation == TanhGelu;
  const float linear = is_tanh ? 1.5957691F : gating.limit != 0 ? gating.slope : 1;
  const float cubic = is_tanh ? 1.5957691F * 0.044715F : 0;
  const Floats sigmoid = 1 / (1 + exponential(-x * (linear + cubic * x * x)));
  const Floats slope = sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x);
  if (gating.activation == Sigmoid) return {sigmoid, slope};
  return {x * sigmoid, sigmoid + x * slope};
}

inline void gate_backward(const GatingBackward& task) {
  const bool is_limited = task.gating.limit != 0;
  const Floats limit = splat(is_limited ? task.gating.limit : kInfinity);
  for (int i = 0; i < task.count; i += kLanes) {
    const int count = task.count - i;
    const Floats gate = load_floats(task.gates + i);
    const Floats up = task.ups != nullptr ? load_floats(task.ups + i) : splat(1.0F);
    const Floats gradient = load_own(task.output_gradient + i, count);
    const auto [value, slope] = activation_at(task.gating, smaller(gate, limit));
    const Floats factor = is_limited ? larger(smaller(up, limit), -limit) + 1 : up;
    const auto add = [&](float* target, Floats more) {
      if (target != nullptr) store_first(target + i, load_own(target + i, count) + more, count);
    };
    add(task.gate_gradient, gate > limit ? Floats{} : gradient * factor * slope);
    add(task.up_gradient, larger(up, -up) > limit ? Floats{} : gradient * value);
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
