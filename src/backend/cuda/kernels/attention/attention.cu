#include "backend/cuda/kernels/attention/attention_kernel.h"

namespace chaski::backend::cuda {
namespace {

/// The first split's block joins them all, in their order.
struct JoinKernel : Block<256> {
  static CHASKI_DEVICE void run(const Attend& attend, Shared& /*shared*/) {
    ptx::start_next();
    const WorkItem item = attend.items[item_index(attend)];
    const bool has_work = item.queries > 0 && item.split == 0 && item.splits > 1;
    // One block must wait in any case, or the next kernel would not wait for attention.
    if (has_work || ptx::block_x() == 0) ptx::wait_for_earlier();
    if (!has_work) return;

    const int width = attend.cache.width;
    for (int index = ptx::thread(); index < item.queries * width / 2; index += kThreads) {
      const int query = 2 * index / width;
      const int dimension = 2 * index % width;
      PartialPair pair;
#pragma unroll 8
      for (int split = 0; split < item.splits; ++split)
        pair.join(partial_of(attend, item_index(attend) + split, query), width, dimension);
      pair.write(attend, item, query, dimension, true);
    }
  }
};

}  // namespace

void launch(Queue& queue, const Attend& attend) {
  if (has_scales(attend.cache.type)) return attend_to_bytes(queue, attend);
  if (attend.queries.type == FloatType::F16) return launch_as<Half, false>(queue, attend);
  launch_as<BFloat16, false>(queue, attend);
}

void launch(Queue& queue, const JoinSplits& join) {
  launch_grid<JoinKernel>(queue, join.attend.heads.kv * join.attend.item_count, 1, join.attend);
}

}  // namespace chaski::backend::cuda
