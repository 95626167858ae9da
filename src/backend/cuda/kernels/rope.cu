#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {
namespace {

/// A thread writes `Count` neighbouring dimensions of a head at a time.
template <int Count, int Threads>
struct RopeKernel : Block<Threads> {
  struct Shared {
    alignas(16) Floats<Attend::kLargestHead / 2> cosines, sines;
  };

  static CHASKI_DEVICE void run(const RopeAndCache& rope, Shared& shared) {
    ptx::start_next();
    const int row = ptx::block_x();
    const int slot = rope.slots[row];
    for (int pair = ptx::thread(); pair < rope.pairs; pair += Threads) {
      const float angle = static_cast<float>(rope.positions[row]) * rope.frequencies[pair];
      shared.cosines[pair] = std::cos(angle) * rope.amplitude;
      shared.sines[pair] = std::sin(angle) * rope.amplitude;
    }
    ptx::sync_block();
    ptx::wait_for_earlier();
    if (slot == RopeAndCache::kNoSlot) return;

    const Heads& heads = rope.heads;
    const int width = rope.cache.width;
    const int runs = width / Count;
    for (int index = ptx::thread(); index < (heads.queries + 2 * heads.kv) * runs;
         index += Threads) {
      const int head = index / runs;
      const int first = index % runs * Count;
      const int kv_head = head - heads.queries;
      const bool is_value = kv_head >= heads.kv;
      Floats<Count> values{};
      if (first < heads.size) values = load_run<Count>(rope.qkv, row, head * heads.size + first);
      if (!is_value && first < 2 * rope.pairs) turn(rope, shared, head, first, values);

      std::byte* target = kv_head < 0 ? rope.queries.at(row, head * width)
                          : is_value
                              ? rope.cache.at(kv_head - heads.kv, slot) + width * sizeof(Half)
                              : rope.cache.at(kv_head, slot);
      store_run(rope.qkv.type, target + first * sizeof(Half), values);
    }
  }

  static CHASKI_DEVICE void turn(const RopeAndCache& rope, const Shared& shared, int head,
                                 int first, Floats<Count>& values) {
    const bool is_low = first < rope.pairs;
    const int pair = is_low ? first : first - rope.pairs;
    const Floats<Count> partners = load_run<Count>(
        rope.qkv, ptx::block_x(), head * rope.heads.size + (is_low ? pair + rope.pairs : pair));
    const Floats<Count> cosines = load_run<Count>(FloatType::F32, &shared.cosines[pair]);
    const Floats<Count> sines = load_run<Count>(FloatType::F32, &shared.sines[pair]);
#pragma unroll
    for (int i = 0; i < Count; ++i)
      values[i] = values[i] * cosines[i] + (is_low ? -partners[i] : partners[i]) * sines[i];
  }
};

}  // namespace

void launch(Queue& queue, const RopeAndCache& rope) {
  if (rope.heads.size % kRun != 0 || rope.pairs % kRun != 0)
    return launch_grid<RopeKernel<1, 256>>(queue, rope.rows, 1, rope);
  // Few rows leave the card idle, so what counts is how often a thread waits for memory.
  if (rope.rows <= FewTokenProduct::kMostRows)
    return launch_grid<RopeKernel<kRun, 768>>(queue, rope.rows, 1, rope);
  launch_grid<RopeKernel<kRun, 256>>(queue, rope.rows, 1, rope);
}

}  // namespace chaski::backend::cuda
