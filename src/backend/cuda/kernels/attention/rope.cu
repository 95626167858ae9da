#include <limits>
#include <numbers>

#include "backend/cache_rounder.h"
#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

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
      // The library's own reduction of a large angle needs a stack.
      const double turns = angle * (std::numbers::inv_pi / 2);
      const auto [sine, cosine] = ptx::sin_cos_pi(2 * static_cast<float>(turns - std::rint(turns)));
      shared.cosines[pair] = cosine * rope.amplitude;
      shared.sines[pair] = sine * rope.amplitude;
    }
    ptx::sync_block();
    ptx::wait_for_earlier();
    if (slot == RopeAndCache::kNoSlot) return;

    const ops::Heads& heads = rope.heads;
    const int width = rope.cache.width;
    const int runs = width / Count;
    const int all_heads = heads.queries + (rope.only_queries ? 0 : 2 * heads.kv);
    const int float_heads = has_scales(rope.cache.type) ? heads.queries : all_heads;
    for (int index = ptx::thread(); index < float_heads * runs; index += Threads) {
      const int head = index / runs;
      const int first = index % runs * Count;
      std::byte* target = head < heads.queries
                              ? rope.queries.at(row, head * width)
                              : slot_of(rope, head, slot) + (is_value(rope, head) ? 2 * width : 0);
      store_run(rope.qkv.type, target + first * sizeof(Half), to_store(rope, shared, head, first));
    }
    for (int head = float_heads + warp(); head < all_heads; head += Threads / kLanes)
      write_bytes(rope, shared, head, slot_of(rope, head, slot));
  }

  static CHASKI_DEVICE bool is_value(const RopeAndCache& rope, int head) {
    return head >= rope.heads.queries + rope.heads.kv;
  }

  static CHASKI_DEVICE std::byte* slot_of(const RopeAndCache& rope, int head, int slot) {
    return rope.cache.at(head - rope.heads.queries - (is_value(rope, head) ? rope.heads.kv : 0),
                         slot);
  }

  /// Zeros past the head's end.
  static CHASKI_DEVICE Floats<Count> read(const RopeAndCache& rope, const Shared& shared, int head,
                                          int first) {
    if (first >= rope.heads.size) return {};
    Floats<Count> values =
        load_run<Count>(rope.qkv, ptx::block_x(), head * rope.heads.size + first);
    if (!is_value(rope, head) && first < 2 * rope.pairs) turn(rope, shared, head, first, values);
    return values;
  }

  /// What the cache cannot hold becomes NaN in the key, and zero in the value.
  static CHASKI_DEVICE Floats<Count> to_store(const RopeAndCache& rope, const Shared& shared,
                                              int head, int first) {
    Floats<Count> own = read(rope, shared, head, first);
    if (head < rope.heads.queries) {
      const float factor = rope.query_scaling.at(rope.positions[ptx::block_x()]);
#pragma unroll
      for (float& value : own) value *= factor;
      return own;
    }
    const bool is_key = !is_value(rope, head);
    const Floats<Count> values = is_key ? read(rope, shared, head + rope.heads.kv, first) : own;
    const float overflow = cache_overflow(rope.cache.type);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (!(std::fabs(own[i]) < overflow && std::fabs(values[i]) < overflow))
        own[i] = is_key ? kNan : 0;
    }
    return own;
  }

  /// A warp rounds one key or value.
  static CHASKI_DEVICE void write_bytes(const RopeAndCache& rope, const Shared& shared, int head,
                                        std::byte* slot) {
    constexpr int kTurns = Attend::kLargestHead / kLanes / Count;
    using Codes = std::conditional_t<Count == 1, std::uint8_t, std::uint64_t>;
    std::array<Floats<Count>, kTurns> values;
    std::uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      values[i] = to_store(rope, shared, head, (i * kLanes + lane()) * Count);
#pragma unroll
      for (const float value : values[i])
        largest = std::max(largest, CacheRounder::magnitude_of(value));
    }
    const int part = is_value(rope, head) ? 1 : 0;
    const int width = rope.cache.width;
    const CacheRounder rounder(rope.cache.type, across_lanes(largest, Largest()),
                               part == 0 ? rope.key_scale : rope.value_scale);
    const int added = rope.cache.type == ops::CacheType::Int8 ? 128 : 0;
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int index = i * kLanes + lane();
      Codes codes = 0;
#pragma unroll
      for (int k = 0; k < Count; ++k)
        codes |= static_cast<Codes>(rounder.code_of(values[i][k]) ^ added) << 8 * k;
      if (index * Count < width) reinterpret_cast<Codes*>(slot + part * width)[index] = codes;
    }
    // Attention copies the whole line, so its unused half is written too.
    if (lane() < 2) reinterpret_cast<float*>(slot + 2 * width)[2 * lane() + part] = rounder.scale();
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
  if (rope.rows <= FewTokenMatmul::kMaxRows)
    return launch_grid<RopeKernel<kRun, 768>>(queue, rope.rows, 1, rope);
  launch_grid<RopeKernel<kRun, 256>>(queue, rope.rows, 1, rope);
}

}  // namespace chaski::backend::cuda
