#pragma once

#include <vector>

#include "backend/cpu/float_rows.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/state/chunk_order.h"
#include "backend/device.h"

namespace chaski::backend::cpu {

/// One layer's gated delta net. A task is one value head of one chunk, and shares no state with the
/// others. A slot takes memory only once it is written.
class CpuDeltaNet final : public DeltaNet {
 public:
  struct Call {
    const Kernels& kernels;
    ThreadPool& pool;
    const ChunkOrder& chunks;
    FloatRows& scratch;  ///< a row of `scratch_floats` for each thread
    const FloatRows& in;
    FloatRows& out;
  };

  CpuDeltaNet(const ops::DeltaNetShape& shape, const ops::DeltaNetWeights& weights, float epsilon,
              const StepLimits& limits);

  /// Enough for any of the model's delta nets.
  static int scratch_floats(const ops::StateLayout& state);

  /// See Ops::delta_net.
  void run(const Call& call);

 private:
  class HeadTask;

  ops::DeltaNetShape shape_;
  int draft_tokens_;
  float epsilon_;
  std::vector<float> convolution_;  ///< [value head][tap][kept column]
  std::vector<float> decay_rates_, step_biases_;
  std::vector<float> norm_;
  Pages states_;  ///< [slot][value head]
};

}  // namespace chaski::backend::cpu
