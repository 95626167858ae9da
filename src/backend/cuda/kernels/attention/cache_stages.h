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

/// The slots of one KV head, in lines of 16 bytes. They take less than 64 GiB, so 32 bits number
/// their lines.
struct HeadLines {
  static constexpr std::uint32_t kNone = ~0U;

  const ptx::Words* lines;
  std::uint32_t of_slot;
  int of_key;

  CHASKI_DEVICE HeadLines(const KvStore& cache, int head)
      : lines(reinterpret_cast<const ptx::Words*>(cache.at(head, 0))),
        of_slot(cache.slot_bytes() / sizeof(ptx::Words)),
        of_key(static_cast<int>(of_slot / 2)) {}

  CHASKI_DEVICE std::uint32_t first_of(int slot) const { return slot < 0 ? kNone : slot * of_slot; }
};

template <int Width, int Warps, int Keys>
struct FloatStages {
  std::array<KeysAndValues<Keys, Width>, kStages> stages;

  /// Eight lanes copy each slot.
  CHASKI_DEVICE void fetch(const HeadLines& cache, int own_slot, int stage) {
    constexpr int kKeysOfWarp = Keys / Warps;
#pragma unroll
    for (int first = 0; first < kKeysOfWarp; first += 4) {
      const int key = first + lane() / 8;
      const std::uint32_t slot = shuffle(cache.first_of(own_slot), key);
#pragma unroll
      for (int i = 0; i < 2 * Width / kRun / 8; ++i) {
        const int part = i % 2, line = i / 2 * 8 + lane() % 8;
        ptx::copy_async(stages[stage][part].at(warp() * kKeysOfWarp + key, line),
                        cache.lines + slot + part * cache.of_key + line,
                        slot != HeadLines::kNone && line < cache.of_key);
      }
    }
  }

  CHASKI_DEVICE KeysAndValues<Keys, Width>& tiles(int stage) { return stages[stage]; }
};

/// A cache of 8 bits as it is stored. A slot has an odd number of lines, so the same line of 8
/// neighbours lies in different banks.
template <int Width, int Warps, int Keys>
struct ByteSlots {
  static constexpr int kLines = Width / sizeof(ptx::Words);
  /// The key, the value and their scales.
  using Slot = std::array<ptx::Words, 2 * kLines + 1>;

  alignas(16) std::array<std::array<Slot, Keys>, kStages> stages;

  /// Four lanes copy each slot. The next four have the slot four on, which is in other banks.
  CHASKI_DEVICE void fetch(const HeadLines& cache, int own_slot, int stage) {
    constexpr int kKeysOfWarp = Keys / Warps;
#pragma unroll
    for (int first = 0; first < kKeysOfWarp; first += 8) {
      const int key = first + lane() / 8 + (lane() & 4);
      const std::uint32_t slot = shuffle(cache.first_of(own_slot), key);
      if (kKeysOfWarp < 8 && key >= kKeysOfWarp) return;
      const bool is_real = slot != HeadLines::kNone;
      const ptx::Words* keys = cache.lines + lane() % 4 + slot;
      const ptx::Words* values = keys + cache.of_key;
      ptx::Words* target = &stages[stage][warp() * kKeysOfWarp + key][lane() % 4];
#pragma unroll
      for (int line = 0; line < kLines; line += 4) {
        const bool is_inside = is_real && line + lane() % 4 < cache.of_key;
        ptx::copy_async(target + line, keys + line, is_inside);
        ptx::copy_async(target + kLines + line, values + line, is_inside);
      }
      if (lane() % 4 == 0) ptx::copy_async(target + 2 * kLines, values + cache.of_key, is_real);
    }
  }
};

/// Levels are widened exactly. Their scales stay apart, to multiply scores and weights in float32.
template <typename T, int Width, int Warps, int Keys>
struct ByteStages : ByteSlots<Width, Warps, Keys> {
  static constexpr int kLines = ByteSlots<Width, Warps, Keys>::kLines;

  KeysAndValues<Keys, Width> widened;
  std::array<Floats<Keys>, 2> scales;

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
    const auto& slot = this->stages[stage][key];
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
