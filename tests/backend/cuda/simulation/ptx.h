#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>

#include "base/numbers.h"
#include "block.h"

#define CHASKI_DEVICE inline

// src/backend/cuda/nvidia/ptx.h for the host, after the PTX manual.
namespace chaski::backend::cuda::ptx {

using Words = std::array<std::uint32_t, 4>;

inline int thread() {
  return simulation::this_thread().index;
}
inline int block_x() {
  return simulation::this_thread().block_x;
}
inline int block_y() {
  return simulation::this_thread().block_y;
}

/// Returns a function that gives any lane's `own`.
template <typename T>
auto share(const T& own) {
  simulation::DeviceCapacity offer{};
  static_assert(sizeof own <= sizeof offer);
  store_unaligned(offer.data(), own);
  return [&offers = simulation::exchange(offer)](int lane) {
    return load_unaligned<T>(offers.at(lane).data());
  };
}

inline void sync_block() {
  simulation::wait_for_block();
}
inline void sync_warp() {
  share(0);
}
inline std::uint32_t shuffle(std::uint32_t value, int source) {
  return share(value)(source);
}

template <typename T>
T atomic_add(T* target, T value) {
  return std::exchange(*target, *target + value);
}

inline bool arrive(std::uint32_t* count, int blocks) {
  *count = *count + 1 >= 1U * blocks ? 0 : *count + 1;
  return *count == 0;
}

inline void start_next() {}
inline void wait_for_earlier() {
  simulation::this_thread().has_waited = true;
}

inline float exp2(float power) {
  return power < -126 ? 0 : std::exp2(power);
}

inline std::array<float, 2> sin_cos_pi(float x) {
  return {static_cast<float>(std::sin(std::numbers::pi * x)),
          static_cast<float>(std::cos(std::numbers::pi * x))};
}

inline float reciprocal(float value) {
  return 1 / value;
}

inline std::uint32_t and_or(std::uint32_t bits, std::uint32_t mask, std::uint32_t other) {
  return (bits & mask) | other;
}

template <typename T>
std::uint32_t pack(float low, float high) {
  return std::uint32_t{from_float<T>(high).bits} << 16 | from_float<T>(low).bits;
}

inline std::uint16_t pack_fp8(float low, float high) {
  const auto code = [](float value) {
    return std::isnan(value) ? 0x7F : from_float<Float8>(value).bits;
  };
  return code(high) << 8 | code(low);
}

template <typename T>
std::uint32_t multiply_add_pair(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const auto of_half = [&](int half) {
    const auto value = [&](std::uint32_t word) {
      return to_float(std::bit_cast<std::array<T, 2>>(word)[half]);
    };
    // Two 16-bit floats multiply exactly.
    return value(a) * value(b) + value(c);
  };
  return pack<T>(of_half(0), of_half(1));
}

inline std::array<std::uint32_t, 2> widen_fp8(std::uint32_t four) {
  const auto value = [](std::uint8_t code) {
    return (code & 0x7F) == 0x7F ? NAN : to_float(Float8{code});
  };
  return {pack<Half>(value(four), value(four >> 8)),
          pack<Half>(value(four >> 16), value(four >> 24))};
}

inline std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t choices) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> (choices >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return picked;
}

inline float widen(Half value) {
  return to_float(value);
}

inline void check_aligned(const void* address) {
  if (reinterpret_cast<std::uintptr_t>(address) % sizeof(Words) != 0) __builtin_trap();
}

inline Words load(const void* source) {
  check_aligned(source);
  return load_unaligned<Words>(source);
}
inline void store(void* target, const Words& words) {
  check_aligned(target);
  store_unaligned(target, words);
}
inline Words load_fresh(const void* source) {
  return load(source);
}
inline Words load_once(const void* source) {
  return load(source);
}
inline void prefetch(const void* source) {
  static_cast<void>(*static_cast<const volatile char*>(source));
}

/// The target holds NaN until the copy is waited for.
inline void copy_async(void* target, const void* source, bool is_real) {
  simulation::this_thread().uncommitted.push_back(
      {target, std::bit_cast<std::array<std::byte, 16>>(is_real ? load(source) : Words{})});
  store(target, {~0U, ~0U, ~0U, ~0U});
}
inline void commit_copies() {
  simulation::Thread& own = simulation::this_thread();
  own.committed.emplace_back().swap(own.uncommitted);
}
template <int Pending>
void wait_for_copies() {
  for (auto& groups = simulation::this_thread().committed; std::ssize(groups) > Pending;
       groups.pop_front()) {
    for (const auto& [target, bytes] : groups.front()) store_unaligned(target, bytes);
  }
}

template <bool Transposes>
Words load_matrices(const void* row) {
  const auto row_of = share(std::bit_cast<std::array<std::uint16_t, 8>>(load(row)));
  const int group = thread() % 32 / 4;
  const int pair = thread() % 4 * 2;
  Words words{};
  for (int i = 0; i < 8; ++i) {
    const int first_lane = i / 2 * 8;
    const std::uint32_t element = Transposes ? row_of(first_lane + pair + i % 2)[group]
                                             : row_of(first_lane + group)[pair + i % 2];
    words[i / 2] |= element << i % 2 * 16;
  }
  return words;
}

template <typename T>
void multiply_add(const Words& a, std::uint32_t b0, std::uint32_t b1, std::array<float, 4>& sums) {
  std::array<float, 12> own;  // a's elements 0 to 7, and then b's 0 to 3
  std::ranges::transform(
      std::bit_cast<std::array<T, 12>>(std::array{a[0], a[1], a[2], a[3], b0, b1}), own.begin(),
      [](T value) { return to_float(value); });
  const auto elements_of = share(own);
  for (int i = 0; i < 4; ++i) {
    const int row = thread() % 32 / 4 + i / 2 * 8;
    const int column = thread() % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      sums[i] += elements_of(row % 8 * 4 + k % 8 / 2)[k / 8 * 4 + row / 8 * 2 + k % 2] *
                 elements_of(column * 4 + k % 8 / 2)[8 + k / 8 * 2 + k % 2];
    }
  }
}

}  // namespace chaski::backend::cuda::ptx
