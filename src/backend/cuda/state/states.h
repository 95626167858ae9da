#pragma once

#include "backend/cuda/runtime/device_memory.h"

// A layer's part of every sequence's state. A slot holds anything until a chunk writes it.
namespace chaski::backend::cuda {

class DeviceDeltaNet final : public DeltaNet {
 public:
  DeviceDeltaNet(Gpu& gpu, const ops::DeltaNetShape& shape, const ops::DeltaNetWeights& weights,
                 float epsilon, const StepLimits& limits)
      : shape_(shape),
        draft_tokens_(limits.draft_tokens),
        epsilon_(epsilon),
        convolution_(gpu, weights.convolution),
        decay_rates_(gpu, weights.decay_rates),
        step_biases_(gpu, weights.step_biases),
        norm_(gpu, weights.norm.scale),
        states_(gpu.allocate(sizeof(float) * shape.head_floats(draft_tokens_) * shape.value_heads *
                             limits.states)) {}

  RunDeltaNet kernel_for(const ChunkWave& wave, const Rows& in, const Rows& out) const {
    return {.wave = wave,
            .shape = shape_,
            .draft_tokens = draft_tokens_,
            .convolution = convolution_.data(),
            .decay_rates = decay_rates_.data(),
            .step_biases = step_biases_.data(),
            .norm = {norm_.data(), nullptr, shape_.value_size, epsilon_},
            .states = reinterpret_cast<float*>(states_.get()),
            .in = in,
            .out = out};
  }

 private:
  ops::DeltaNetShape shape_;
  int draft_tokens_;
  float epsilon_;
  DeviceFloats convolution_, decay_rates_, step_biases_, norm_;
  Memory states_;
};

/// It reaches back one position, which is all that a draft head needs.
class DeviceHistory final : public History {
 public:
  DeviceHistory(Gpu& gpu, const ops::HistoryShape& shape, const StepLimits& limits)
      : ring_rows_(shape.kept_rows(limits.draft_tokens)),
        rings_(gpu, ring_rows_ * limits.states, shape.columns, FloatType::F32) {}

  DelayRows kernel_for(const ChunkWave& wave, const Rows& in, const Rows& out) const {
    return {wave, rings_.rows, ring_rows_, in, out};
  }

 private:
  int ring_rows_;
  DeviceRows rings_;
};

}  // namespace chaski::backend::cuda
