#pragma once

#include "backend/cuda/kernels/runs.h"

// What the kernels of a TileMatmul have in common.
namespace chaski::backend::cuda {

/// A warp has two strips. With a gate, the second is the gate of the first.
constexpr int outputs_per_warp(const TileMatmul& matmul) {
  return matmul.gate_weights.codes != nullptr ? kStripRows : 2 * kStripRows;
}

/// A block's part of the output.
struct Share {
  int first_token, tokens;
  int first_output;
  int first_row = 0;  ///< of its expert, among the weights and biases of all
  Floats<2> units;    ///< of a warp's two strips
};

/// For a matmul that is not grouped.
CHASKI_DEVICE Share plain_share(const TileMatmul& matmul, int first_token, int tokens,
                                int first_output) {
  return {first_token,
          tokens,
          first_output,
          0,
          {matmul.weights.layout.unit, matmul.weights.layout.unit}};
}

/// Waits for the kernel before, which has made the segments. Neighbouring blocks share a segment,
/// so that all but one find its inputs in the cache.
CHASKI_DEVICE Share grouped_share(const TileMatmul& matmul, int block_outputs) {
  ptx::wait_for_earlier();
  const Grouping& grouping = matmul.grouping;
  const int across = divide_up(matmul.outputs, block_outputs);
  const auto [expert, first_pair, pairs] = grouping.segments[ptx::block_x() / across];
  const float* second = matmul.gate_weights.codes != nullptr ? grouping.gate_units : grouping.units;
  return {first_pair,
          pairs,
          ptx::block_x() % across * block_outputs,
          expert * matmul.outputs,
          {grouping.units[expert], second[expert]}};
}

/// Returns false, and launches nothing, unless there are few tokens and a common 4-bit format.
bool launch_for_nibbles(Queue& queue, const TileMatmul& matmul);

}  // namespace chaski::backend::cuda
