// Rows on their way to their experts, and back.
#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {
namespace {

/// A thread has a run of one pair.
struct GatherPairsKernel : Block<128> {
  static CHASKI_DEVICE void run(const GatherPairs& gather, Shared& /*shared*/) {
    take_turn();
    const int index = ptx::block_x();
    const int first = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    if (first >= gather.out.stride || index >= gather.sorted.count()) return;
    const Pair pair = gather.sorted.pairs[index];
    const std::byte* source = gather.in.at(gather.from_rows ? pair.row : index);
    if (gather.orders == nullptr)
      return ptx::store(gather.out.at(index, first), ptx::load(source + first * sizeof(Half)));
    const int* order = gather.orders + std::size_t{1} * pair.expert * gather.out.stride + first;
    ptx::store(gather.out.at(index, first),
               pick_columns(source, {ptx::load(order), ptx::load(order + 4)}));
  }
};

/// A thread has a run of one row.
struct MixPairsKernel : Block<128> {
  static CHASKI_DEVICE void run(const MixPairs& mix, Shared& /*shared*/) {
    take_turn();
    const int row = ptx::block_x();
    const int column = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    if (column >= mix.out.stride) return;
    const Routes& routes = mix.sorted.routes;
    const int chosen = row < *mix.sorted.real_rows ? routes.routing.chosen : 0;
    Floats<kRun> sums{};
#pragma unroll 4
    for (int place = 0; place < chosen; ++place) {
      const Floats<kRun> result =
          load_run(mix.results, mix.sorted.places[row * chosen + place], column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) sums[i] += routes.weights(row)[place] * result[i];
    }
    write_run(mix.out, row, column, mix.adds, sums);
  }
};

}  // namespace

void launch(Queue& queue, const GatherPairs& gather) {
  launch_grid<GatherPairsKernel>(queue, gather.max_pairs,
                                 divide_up(gather.out.stride, GatherPairsKernel::kThreads * kRun),
                                 gather);
}

void launch(Queue& queue, const MixPairs& mix) {
  launch_grid<MixPairsKernel>(queue, mix.rows,
                              divide_up(mix.out.stride, MixPairsKernel::kThreads * kRun), mix);
}

}  // namespace chaski::backend::cuda
