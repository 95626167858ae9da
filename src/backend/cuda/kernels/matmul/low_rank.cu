// The matmuls of LoRA adapters. Each tile of rows follows its own slot, so one launch serves any
// mixture, and a tile reads its adapter's weights once.
#include "backend/cuda/kernels/matmul/narrow_matmul.h"

namespace chaski::backend::cuda {
namespace {

static_assert(AdapterTile::kRows == NarrowMatmul::kRows && AdapterTile::kRows == kRun);

CHASKI_DEVICE float* narrow_of(const Shrink& shrink, int rank) {
  return shrink.narrow +
         (std::size_t{1} * ptx::block_x() * shrink.max_rank + rank) * AdapterTile::kRows;
}

/// A block has a few ranks of one tile.
struct ShrinkKernel : NarrowMatmul {
  static CHASKI_DEVICE void run(const Shrink& shrink, Shared& shared) {
    take_turn();
    const AdapterTile& tile = shrink.tiles[ptx::block_x()];
    if (tile.count == 0) return;
    const LowRankWeights weights = shrink.weights[tile.slot];
    const int first = ptx::block_y() * kOutputs;
    if (first >= weights.rank) return;
    multiply(
        shrink.in, tile.count, [&](int row) { return tile.rows[row]; }, weights.a.from(first),
        weights.rank - first, shared,
        [&](int row, int rank, float sum) { narrow_of(shrink, first + rank)[row] = sum; });
  }
};

/// A thread has a run of each row of one tile.
struct ExpandKernel : Block<128> {
  static CHASKI_DEVICE void run(const Expand& expand, Shared& /*shared*/) {
    take_turn();
    const AdapterTile& tile = expand.shrunk.tiles[ptx::block_x()];
    const int column = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    if (tile.count == 0 || column >= expand.out.stride) return;
    const LowRankWeights weights = expand.shrunk.weights[tile.slot];
    if (weights.rank == 0) return;
    std::array<Floats<kRun>, AdapterTile::kRows> sums{};
#pragma unroll 4
    for (int rank = 0; rank < weights.rank; ++rank) {
      const Floats<kRun> inputs = load_run(FloatType::F32, narrow_of(expand.shrunk, rank));
      const Floats<kRun> factors = load_run(FloatType::F16, weights.b.at(rank, column));
#pragma unroll
      for (int i = 0; i < AdapterTile::kRows * kRun; ++i)
        sums[i / kRun][i % kRun] += inputs[i / kRun] * factors[i % kRun];
    }
#pragma unroll
    for (int row = 0; row < AdapterTile::kRows; ++row) {
      if (row < tile.count) write_run(expand.out, tile.rows[row], column, true, sums[row]);
    }
  }
};

}  // namespace

void launch(Queue& queue, const Shrink& shrink) {
  launch_grid<ShrinkKernel>(queue, shrink.tile_count,
                            divide_up(shrink.max_rank, +ShrinkKernel::kOutputs), shrink);
}

void launch(Queue& queue, const Expand& expand) {
  launch_grid<ExpandKernel>(queue, expand.shrunk.tile_count,
                            divide_up(expand.out.stride, ExpandKernel::kThreads * kRun), expand);
}

}  // namespace chaski::backend::cuda
