#pragma once

#include "backend/cpu/kernels/float_matmul.h"

namespace chaski::backend::cpu {
namespace {

inline void read_memory(const std::byte* bytes, std::size_t count, int streams, float* sink) {
  constexpr int kAhead = 4096;
  const std::size_t length = count / streams;
  Ints seen = {};
  for (std::size_t i = 0; i < length; i += kCacheLine) {
    for (std::size_t at = i; at < count; at += length) {
      __builtin_prefetch(bytes + at + kAhead, 0, 2);
      seen |= load<Ints>(bytes + at);
    }
  }
  *sink = as<float>(largest_lane(seen));
}

/// Repeats `add` on independent sums, and returns how many it did.
template <typename Add>
double repeat(int rounds, float* sink, const Add& add) {
  Ints sums[kFloatSums];
  CHASKI_UNROLL for (int i = 0; i < kFloatSums; ++i) sums[i] = splat(as<std::int32_t>(*sink) + i);
  for (int round = 0; round < rounds; ++round) {
    CHASKI_UNROLL for (Ints& sum : sums) {
      sum = add(sum);
      pin(sum);
    }
  }
  CHASKI_UNROLL for (int i = 1; i < kFloatSums; ++i) sums[0] ^= sums[i];
  *sink = as<float>(largest_lane(sums[0]));
  return 1.0 * rounds * kFloatSums;
}

template <typename Dot>
double add_integers(Floats ones, int rounds, float* sink) {
  const auto weights = Dot::prepare(as<Ints>(ones));
  return 8 * kLanes * repeat(rounds, sink, [&](Ints sum) { return Dot::add(sum, weights, sum); });
}

template <typename Narrow, typename Wide, typename BFloat16Dot>
double do_arithmetic(const InputFormat& format, int rounds, float* sink) {
  const Floats ones = splat(*sink = 1);
  if (format.type == InputFormat::Type::Int8)
    return (format.narrow ? add_integers<Narrow> : add_integers<Wide>)(ones, rounds, sink);
  if constexpr (!std::is_void_v<BFloat16Dot>) {
    if (format.type == InputFormat::Type::BFloat16) {
      return 4 * kLanes * repeat(rounds, sink, [&](Ints sum) {
               return as<Ints>(BFloat16Dot::add(as<Floats>(sum), as<Ints>(ones), as<Ints>(ones)));
             });
    }
  }
  return 2 * kLanes * repeat(rounds, sink, [&](Ints sum) {
           return as<Ints>(multiply_add(as<Floats>(sum), ones, ones));
         });
}

}  // namespace
}  // namespace chaski::backend::cpu
