#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "backend/cuda/kernels/kernels.h"
#include "base/units.h"
#include "launch.h"
#include "ptx.h"

// How the threads of a warp and of a block work together.
namespace chaski::backend::cuda {

inline constexpr int kLanes = 32;

/// What a kernel is unless it says otherwise.
template <int Threads>
struct Block {
  static constexpr int kThreads = Threads;
  static constexpr int kWarps = Threads / kLanes;
  static constexpr int kResidentBlocks = 1;
  struct Shared {};
};

CHASKI_DEVICE int lane() {
  return ptx::thread() & (kLanes - 1);
}

CHASKI_DEVICE int warp() {
  return static_cast<int>(static_cast<unsigned>(ptx::thread()) / kLanes);
}

/// For a short kernel, which has nothing to do while it waits.
CHASKI_DEVICE void take_turn() {
  ptx::start_next();
  ptx::wait_for_earlier();
}

template <typename T>
CHASKI_DEVICE T shuffle(T value, int source) {
  if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(ptx::shuffle(std::bit_cast<std::uint32_t>(value), source));
  } else {
    const T high = ptx::shuffle(static_cast<std::uint32_t>(value >> 32), source);
    return high << 32 | ptx::shuffle(static_cast<std::uint32_t>(value), source);
  }
}

struct Sum {
  template <typename T>
  CHASKI_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <typename T>
  CHASKI_DEVICE T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

/// A value and its index as one number. The highest value, and then the lowest index, is the
/// largest, and NaN is larger still.
using Ranked = std::uint64_t;

CHASKI_DEVICE Ranked ranked(float value, int index) {
  const auto bits = std::bit_cast<std::uint32_t>(value + 0.0F);
  const std::uint32_t order = value < 0 ? ~bits : bits | 0x80000000;
  return Ranked{order} << 32 | static_cast<std::uint32_t>(~index);
}

CHASKI_DEVICE int index_of(Ranked entry) {
  return ~static_cast<int>(entry);
}

/// Over each `Lanes` neighbours, which all get the result.
template <int Lanes = kLanes, typename T, typename Combine>
CHASKI_DEVICE T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2)
    value = combine(value, shuffle(value, lane() ^ distance));
  return value;
}

/// Combines a value of every thread in a fixed order. It lives in shared memory.
template <int Warps>
class BlockReducer {
 public:
  template <typename T, typename Combine>
  CHASKI_DEVICE T operator()(T value, Combine combine) {
    T* of_warp = reinterpret_cast<T*>(of_warp_.data());
    value = across_lanes(value, combine);
    if (lane() == 0) of_warp[warp()] = value;
    ptx::sync_block();
    value = of_warp[lane() % Warps];
    ptx::sync_block();
    return across_lanes<Warps>(value, combine);
  }

 private:
  alignas(8) std::array<std::byte, 8 * Warps> of_warp_;
};

}  // namespace chaski::backend::cuda
