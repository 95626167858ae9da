#pragma once

#include "backend/cuda/kernel_args.h"
#include "ops/state.h"

// The kernels that read and write the sequences' states.
namespace chaski::backend::cuda {

/// One of Step::state_waves. A chunk with no rows only fills the grid.
struct ChunkWave {
  int count;
  const Step::Chunk* chunks;
  const Step::Snapshot* snapshots;
};

/// See Ops::delta_net.
struct RunDeltaNet {
  static constexpr int kLargestHead = 128;

  ChunkWave wave;
  ops::DeltaNetShape shape;
  int draft_tokens;
  const float* convolution;  ///< [channel][tap]
  const float* decay_rates;
  const float* step_biases;
  NormFactors norm;
  float* states;  ///< [slot][value head]; a matrix is [key][padded value]
  Rows in, out;
};

/// See Ops::delay. It only recalls if `in` is null, and only remembers if `out` is.
struct DelayRows {
  ChunkWave wave;
  Rows kept;  ///< a ring for each slot
  int ring_rows;
  Rows in, out;
};

}  // namespace chaski::backend::cuda
