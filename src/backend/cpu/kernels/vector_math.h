#pragma once

#include <limits>
#include <span>
#include <utility>

#include "backend/cpu/kernels/lanes.h"
#include "base/numbers.h"

// What every vector layer gets from its own few functions.
namespace chaski::backend::cpu {
namespace {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr int kCacheLine = 64;

CHASKI_INLINE Floats splat(float value) {
  return value - Floats{};
}

CHASKI_INLINE Ints splat(std::int32_t value) {
  return value + Ints{};
}

CHASKI_INLINE Floats to_floats(Ints values) {
  return __builtin_convertvector(values, Floats);
}

/// `a` where `b` is NaN.
template <typename Vector>
CHASKI_INLINE Vector larger(Vector a, Vector b) {
  return b > a ? b : a;
}

template <typename Vector>
CHASKI_INLINE Vector smaller(Vector a, Vector b) {
  return b < a ? b : a;
}

template <int... Lane>
CHASKI_INLINE Ints lane_numbers(std::integer_sequence<int, Lane...> /*lanes*/) {
  return Ints{Lane...};
}

CHASKI_INLINE Ints lane_numbers() {
  return lane_numbers(std::make_integer_sequence<int, kLanes>());
}

template <int Distance, typename Vector, int... Lane>
CHASKI_INLINE Vector swap_lanes(Vector values, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
}

/// Swaps each lane with the one `Distance` away.
template <int Distance, typename Vector>
CHASKI_INLINE Vector swap_lanes(Vector values) {
  return swap_lanes<Distance>(values, std::make_integer_sequence<int, kLanes>());
}

template <int Distance = kLanes / 2, typename Vector>
CHASKI_INLINE auto sum_of_lanes(Vector values) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    return sum_of_lanes<Distance / 2>(values + swap_lanes<Distance>(values));
  }
}

/// Lane i gets the sum of the lanes of `vectors[i % Count]`. They share their shuffles.
template <int Distance = 1, typename Vector, int Count>
CHASKI_INLINE Vector sums_of_lanes(const Vector (&vectors)[Count]) {
  if constexpr (Distance == kLanes) {
    return vectors[0];
  } else {
    const Ints is_second = (lane_numbers() & Distance) != 0;
    Vector halved[(Count + 1) / 2];
    CHASKI_UNROLL for (int i = 0; i < Count; i += 2) {
      const Vector first = vectors[i], second = vectors[Count > 1 ? i + 1 : i];
      halved[i / 2] =
          (is_second ? second : first) + swap_lanes<Distance>(is_second ? first : second);
    }
    return sums_of_lanes<2 * Distance>(halved);
  }
}

template <int Distance = kLanes / 2, typename Vector>
CHASKI_INLINE auto largest_lane(Vector values) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    return largest_lane<Distance / 2>(larger(values, swap_lanes<Distance>(values)));
  }
}

/// Adding this leaves a small number's nearest integer at the bottom of the mantissa.
inline constexpr float kRounder = 0x1.8p23F;

CHASKI_INLINE Ints nearest_ints(Floats values) {
  return as<Ints>(as<Bits>(values + kRounder) - as<std::uint32_t>(kRounder));
}

/// Within 2 ulp. It is exactly 1 at 0, exactly 0 below −87, and stops growing at 88.
CHASKI_INLINE Floats exponential(Floats x) {
  const Floats bounded = smaller(larger(x, splat(-87.0F)), splat(88.0F));
  const Floats shifted = multiply_add(bounded, splat(1.44269504F), splat(kRounder));
  const Floats doublings = shifted - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest = multiply_add(doublings, splat(2.12194440e-4F),
                                   multiply_add(doublings, splat(-0.693359375F), bounded));
  Floats series = splat(1.0F / 720);
  CHASKI_UNROLL for (const float term : {8.37e-3F, 4.16668e-2F, 0.1666654F, 0.5F, 1.0F, 1.0F}) {
    series = multiply_add(series, rest, splat(term));
  }
  const auto power = as<Floats>((as<Bits>(shifted) + 127) << 23);
  return x < -87.0F ? Floats{} : series * power;
}

/// cap × tanh(x / cap)
CHASKI_INLINE Floats soft_capped(Floats x, float cap) {
  return cap - 2 * cap / (1 + exponential(x * (2 / cap)));
}

CHASKI_INLINE Floats load_floats(const float* source) {
  return load<Floats>(source);
}

CHASKI_INLINE Floats load_floats(const Half* source) {
  return load_halves(source);
}

CHASKI_INLINE Floats load_floats(const BFloat16* source) {
  return as<Floats>(as<Bits>(load_uint16s(source)) << 16);
}

/// Each lane's top byte is a Float8. No step makes a subnormal float, which some processors are
/// slow at.
CHASKI_INLINE Floats from_fp8(Bits bytes) {
  const Bits rest = bytes >> 4 & 0x7F << 20;
  const Floats small = as<Floats>(rest + (121 << 23)) - 0x1p-6F;
  const Floats magnitude = as<Ints>(rest) < 8 << 20 ? small : as<Floats>(rest + (120 << 23));
  return as<Floats>(as<Bits>(magnitude) | (bytes & 0x80000000));
}

CHASKI_INLINE Floats load_floats(const Float8* source) {
  return from_fp8(as<Bits>(load_int8s(source)) << 24);
}

CHASKI_INLINE Floats load_floats(const std::int8_t* source) {
  return to_floats(load_int8s(source));
}

CHASKI_INLINE void store_floats(float* target, Floats values) {
  store(target, values);
}

CHASKI_INLINE void store_floats(Half* target, Floats values) {
  store_halves(target, values);
}

CHASKI_INLINE void store_floats(BFloat16* target, Floats values) {
  const auto bits = as<Bits>(values);
  const Bits rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  store_uint16s(target, (bits & 0x7FFFFFFF) > 0x7F800000 ? splat(0x7FC0) : as<Ints>(rounded));
}

/// Asks for a range of memory a little at a time, so that it arrives while arithmetic goes on.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(std::span<const std::byte> bytes, int turns, bool is_near = false)
      : next_(bytes.data()),
        end_(next_ + bytes.size()),
        bytes_a_turn_((static_cast<std::uint32_t>(bytes.size()) + turns - 1) / turns),
        is_near_(is_near) {}

  CHASKI_INLINE void take_turn() {
    if (next_ >= end_) return;
    const std::byte* stop = next_ + bytes_a_turn_;
    for (; is_near_ && next_ < stop; next_ += kCacheLine) __builtin_prefetch(next_, 0, 3);
    for (; next_ < stop; next_ += kCacheLine) __builtin_prefetch(next_, 0, 2);
  }

 private:
  const std::byte* next_ = nullptr;
  const std::byte* end_ = nullptr;
  std::size_t bytes_a_turn_ = 0;
  bool is_near_ = false;
};

/// Fetches the `part`-th of `Parts` parts of `Bytes` bytes into the nearest cache.
template <int Bytes, int Parts>
CHASKI_INLINE void prefetch_part(const void* first, int part) {
  constexpr int kLines = (Bytes + Parts * kCacheLine - 1) / (Parts * kCacheLine);
  CHASKI_UNROLL for (int line = 0; line < kLines; ++line) {
    __builtin_prefetch(static_cast<const std::byte*>(first) + (part * kLines + line) * kCacheLine);
  }
}

/// Calls `visit` with each number below `Count` as a constant, whatever the compiler unrolls.
template <int Count, typename Visit>
CHASKI_INLINE void for_each_constant(const Visit& visit) {
  if constexpr (Count > 0) {
    for_each_constant<Count - 1>(visit);
    visit(std::integral_constant<int, Count - 1>());
  }
}

/// Calls `visit` with `count`, which is from 1 to `Most`, as a constant.
template <int Most, typename Visit>
CHASKI_INLINE void with_constant(int count, const Visit& visit) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, visit);
  }
  visit(std::integral_constant<int, Most>());
}

constexpr int tiles_for(int tokens, int most) {
  return (tokens + most - 1) / most;
}

/// Cuts `tokens` into runs of at most `Most`, and calls `visit(first, count)` with a constant
/// count. They are evened out, because a short run wastes the weights that it loads.
template <int Most, typename Visit>
CHASKI_INLINE void for_each_tile(int tokens, const Visit& visit) {
  for (int first = 0; first < tokens;) {
    const int left = tokens - first;
    const int count = left >= Most * Most ? Most : tiles_for(left, tiles_for(left, Most));
    with_constant<Most>(count, [&](auto constant) { visit(first, constant); });
    first += count;
  }
}

/// The same cuts, with equal neighbours in one call of `visit(first, tokens, count)`.
template <int Most, typename Visit>
CHASKI_INLINE void for_each_run_of_tiles(int tokens, const Visit& visit) {
  const int tiles = tiles_for(tokens, Most), shorter = tokens / tiles, longer_ones = tokens % tiles;
  for (const bool is_longer : {true, false}) {
    const int first = is_longer ? 0 : longer_ones * (shorter + 1);
    const int count = is_longer ? longer_ones : tiles - longer_ones;
    if (count == 0) continue;
    with_constant<Most>(shorter + is_longer, [&](auto size) { visit(first, size, count); });
  }
}

/// How many vectors of outputs to work on together: a power of two, up to `most`.
constexpr int vectors_for(int tokens, int sums, int most) {
  int vectors = 1;
  while (2 * vectors <= most && 2 * vectors * tokens <= sums) vectors *= 2;
  return vectors;
}

}  // namespace
}  // namespace chaski::backend::cpu
