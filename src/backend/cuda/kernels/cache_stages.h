#pragma once

#include "backend/cuda/kernels/levels.h"
#include "backend/cuda/kernels/runs.h"

// Keys and values on their way through shared memory. Each warp fetches its share of `Keys` slots,
// and each lane knows the place of one of those. Slots past the end, whose place is negative, may
// hold anything, even NaN, so they are fetched as zeros.
namespace chaski::backend::cuda {

inline constexpr int kStages = 2;

/// Rows of 16-bit elements. Runs are shuffled so that 8 rows' same run lie in different banks.
template <int RowCount, int Width>
struct SharedTile {
  alignas(16) std::array<std::array<ptx::Words, Width / kRun>, RowCount> runs;

  CHASKI_DEVICE ptx::Words* at(int row, int run) { return &runs[row][run ^ (row & 7)]; }
};

template <int Keys, int Width>
using KeysAndValues = std::array<SharedTile<Keys, Width>, 2>;

/// Copies `Lines` lines of each key and value to `target(key, part, line)`, of which the cache has
/// the first `real_lines`.
template <int Lines, int KeysOfWarp, typename Target>
CHASKI_DEVICE void fetch_lines(const KvStore& cache, int head, int own_slot, int real_lines,
                               const Target& target) {
  const auto* lines = reinterpret_cast<const ptx::Words*>(cache.at(head, 0));
  const std::size_t slot_lines = cache.slot_bytes() / sizeof(ptx::Words);
#pragma unroll
  for (int first = 0; first < KeysOfWarp * 2 * Lines; first += kLanes) {
    const int key = (first + lane()) / (2 * Lines);
    const int part = (first + lane()) / Lines % 2;
    const int line = (first + lane()) % Lines;
    const int slot = shuffle(own_slot, key);
    const bool is_real = slot >= 0 && line < real_lines;
    ptx::copy_async(target(warp() * KeysOfWarp + key, part, line),
                    lines + (is_real ? slot * slot_lines + part * real_lines + line : 0), is_real);
  }
}

template <int Width, int Warps, int Keys>
struct FloatStages {
  std::array<KeysAndValues<Keys, Width>, kStages> stages;

  CHASKI_DEVICE void fetch(const KvStore& cache, int head, int own_slot, int stage) {
    fetch_lines<Width / kRun, Keys / Warps>(
        cache, head, own_slot, cache.width / kRun,
        [&](int key, int part, int run) { return stages[stage][part].at(key, run); });
  }

  CHASKI_DEVICE KeysAndValues<Keys, Width>& tiles(int stage) { return stages[stage]; }
};

/// Levels are widened exactly. Their scales stay apart, to multiply scores and weights in float32.
template <typename T, int Width, int Warps, int Keys>
struct ByteStages {
  static constexpr int kLines = Width / sizeof(ptx::Words);
  using Slot = std::array<ptx::Words, 2 * kLines + 1>;

  KeysAndValues<Keys, Width> widened;
  std::array<std::array<Slot, Keys>, kStages> stages;
  std::array<Floats<Keys>, 2> scales;

  CHASKI_DEVICE void fetch(const KvStore& cache, int head, int own_slot, int stage) {
    fetch_lines<kLines, Keys / Warps>(
        cache, head, own_slot, cache.width / static_cast<int>(sizeof(ptx::Words)),
        [&](int key, int part, int line) { return &stages[stage][key][part * kLines + line]; });
    if (lane() >= Keys / Warps) return;
    ptx::copy_async(&stages[stage][warp() * (Keys / Warps) + lane()][2 * kLines],
                    cache.at(head, std::max(own_slot, 0)) + 2 * cache.width, own_slot >= 0);
  }

  /// After this and a barrier, the stage is free.
  CHASKI_DEVICE void widen(ops::CacheType type, int stage) {
    if (type == ops::CacheType::Fp8) return widen_as<Fp8Levels<T>>(stage);
    widen_as<IntegerLevels<T, 8>>(stage);
  }

  CHASKI_DEVICE KeysAndValues<Keys, Width>& tiles(int /*stage*/) { return widened; }

 private:
  template <typename Levels>
  CHASKI_DEVICE void widen_as(int stage) {
    constexpr int kThreadsOfKey = Warps * kLanes / Keys;
    const int key = ptx::thread() % Keys;
    const Slot& slot = stages[stage][key];
#pragma unroll 4
    for (int line = ptx::thread() / Keys; line < 2 * kLines; line += kThreadsOfKey) {
      const ptx::Words quads = ptx::load(&slot[line]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const TwoPairs first = Levels::of(quads[2 * half]);
        const TwoPairs second = Levels::of(quads[2 * half + 1]);
        ptx::store(widened[line / kLines].at(key, line % kLines * 2 + half),
                   {first[0], first[1], second[0], second[1]});
      }
    }
    if (ptx::thread() >= Keys) return;
#pragma unroll
    for (int part = 0; part < 2; ++part)
      scales[part][key] = std::bit_cast<float>(slot[2 * kLines][part]) * Levels::kUnit;
  }
};

}  // namespace chaski::backend::cuda
