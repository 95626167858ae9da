// The matmuls of LoRA adapters. Each row follows its own slot, so one launch serves any mixture.
#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {
namespace {

CHASKI_DEVICE LowRankWeights weights_of(const Shrink& shrink, int row) {
  const int slot = shrink.slots[row];
  return slot < 0 ? LowRankWeights() : shrink.weights[slot];
}

/// A warp has one rank of one row.
struct ShrinkKernel : Block<256> {
  static CHASKI_DEVICE void run(const Shrink& shrink, Shared& /*shared*/) {
    take_turn();
    const int row = ptx::block_x();
    const int rank = ptx::block_y() * kWarps + warp();
    const LowRankWeights weights = weights_of(shrink, row);
    if (rank >= weights.rank) return;
    float sum = 0;
    for (int column = lane() * kRun; column < shrink.in.stride; column += kLanes * kRun) {
      const Floats<kRun> inputs = load_run(shrink.in, row, column);
      const Floats<kRun> factors = load_run(weights.a, rank, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sum += inputs[i] * factors[i];
    }
    sum = across_lanes(sum, Sum());
    if (lane() == 0) shrink.narrow[row * shrink.max_rank + rank] = sum;
  }
};

/// A thread has a run of one row.
struct ExpandKernel : Block<128> {
  static CHASKI_DEVICE void run(const Expand& expand, Shared& /*shared*/) {
    take_turn();
    const int row = ptx::block_x();
    const int column = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    const LowRankWeights weights = weights_of(expand.shrunk, row);
    if (column >= expand.out.stride || weights.rank == 0) return;
    Floats<kRun> sums{};
#pragma unroll 4
    for (int rank = 0; rank < weights.rank; ++rank) {
      const float input = expand.shrunk.narrow[row * expand.shrunk.max_rank + rank];
      const Floats<kRun> factors = load_run(weights.b, rank, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[i] += input * factors[i];
    }
    write_run(expand.out, row, column, true, sums);
  }
};

}  // namespace

void launch(Queue& queue, const Shrink& shrink) {
  launch_grid<ShrinkKernel>(queue, shrink.rows, divide_up(shrink.max_rank, +ShrinkKernel::kWarps),
                            shrink);
}

void launch(Queue& queue, const Expand& expand) {
  launch_grid<ExpandKernel>(queue, expand.shrunk.rows,
                            divide_up(expand.out.stride, ExpandKernel::kThreads * kRun), expand);
}

}  // namespace chaski::backend::cuda
