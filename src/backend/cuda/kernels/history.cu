#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {
namespace {

/// A lane has one run of a chunk's rows, which the warps share out. Only the first warp touches the
/// rings, so it needs no barrier between reading and writing them.
struct DelayKernel : Block<256> {
  static CHASKI_DEVICE void run(const DelayRows& delay, Shared& /*shared*/) {
    // A draft starts here. No later kernel may read the step's records before their copy is done.
    ptx::wait_for_earlier();
    ptx::start_next();
    const Step::Chunk& chunk = delay.wave.chunks[ptx::block_x()];
    const int column = (ptx::block_y() * kLanes + lane()) * kRun;
    if (chunk.rows == 0 || column >= delay.kept.stride) return;
    const Step::StateUse& use = chunk.state;
    const auto kept_row = [&](int slot, int position) {
      return slot * delay.ring_rows + position % delay.ring_rows;
    };
    const auto row_at = [&](int position) {
      if (position < 0) return Floats<kRun>{};
      if (position < chunk.position)
        return load_run(delay.kept, kept_row(use.source, position), column);
      return load_run(delay.in, chunk.first_row + position - chunk.position, column);
    };
    for (int row = warp(); delay.out.data != nullptr && row < chunk.rows; row += kWarps)
      store_run(delay.out, chunk.first_row + row, column, row_at(chunk.position + row - 1));
    if (delay.in.data == nullptr || warp() != 0) return;

    const auto keep = [&](int slot, int first, int end) {
      for (int position = std::max(first, 0); position < end; ++position)
        store_run(delay.kept, kept_row(slot, position), column, row_at(position));
    };
    for (int index = 0; index < use.snapshots; ++index) {
      const auto [position, slot] = delay.wave.snapshots[use.first_snapshot + index];
      keep(slot, position - 1, position);
    }
    const int end = chunk.position + chunk.rows, first_needed = end - use.drafted - 1;
    keep(use.slot, use.slot == use.source ? std::max(first_needed, chunk.position) : first_needed,
         end);
  }
};

}  // namespace

void launch(Queue& queue, const DelayRows& delay) {
  launch_grid<DelayKernel>(queue, delay.wave.count, divide_up(delay.kept.stride, kLanes * kRun),
                           delay);
}

}  // namespace chaski::backend::cuda
