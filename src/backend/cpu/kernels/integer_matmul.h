#pragma once

#include "backend/cpu/kernels/float_matmul.h"

// Tiles times int8 inputs. Whatever the number of tokens, an output is the same sum in the same
// order: each group's exact integer sum times its two scales, and after each span its offsets.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kMaxIntegerVectors = 4;

/// Compared as integers, a NaN is the largest, and so reaches the output through the scale.
template <int Count>
CHASKI_INLINE float largest_magnitude(const float* values) {
  Ints magnitudes = {};
  CHASKI_UNROLL for (int at = 0; at < Count; at += kLanes) {
    magnitudes = larger(magnitudes, load<Ints>(values + at) & 0x7FFFFFFF);
  }
  return as<float>(largest_lane(magnitudes));
}

template <typename Dot>
void round_block(const InputFormat& format, const float* values, int block, Int8Span& span) {
  constexpr int kVectors = kBlockColumns / kLanes;
  const float peak = largest_magnitude<kBlockColumns>(values);
  const float scale = peak / 127;
  const float inverse = peak > 1e-30F ? 127 / peak : 0;

  Ints sums[2] = {};
  CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Ints codes = nearest_ints(load_floats(values + v * kLanes) * inverse);
    store_int8s(&span.quads[block * kQuadsPerBlock + v * kLanes / 4], codes);
    sums[2 * v / kVectors] = as<Ints>(as<Bits>(sums[2 * v / kVectors]) + as<Bits>(codes));
  }
  if (format.group == kBlockColumns) sums[0] += sums[1];
  span.scales[block] = scale;
  const int groups = format.group == kBlockColumns ? 1 : 2;
  for (int group = 0; group < groups; ++group) {
    // Each half of a quad is summed in a 16-bit half of its own.
    const Bits halves = as<Bits>(sums[group]) << (as<Bits>(lane_numbers()) & 2) * 8;
    const std::uint32_t both = sum_of_lanes(halves);
    const int first = static_cast<std::int16_t>(both);
    const int second = static_cast<std::int16_t>((both - first) >> 16);
    span.starts[block * groups + group] = Dot::start(format.zero, first, second);
    span.totals[block * groups + group] = scale * static_cast<float>(first + second);
  }
}

/// What one call of the innermost loop works on. The loop takes it by reference and copies it: as
/// an argument it would be moved as one vector, which waits for the stores of its members.
struct IntegerTile {
  const SpanFactors* factors;
  const Int8Span* inputs;  ///< [token]
  float* sums;
  int blocks;
  bool has_offset;
};

/// One group of `Vectors` vectors of rows. It starts at the quad `first` of its block.
struct GroupPlace {
  int block, first, group, row;
};

template <typename Dot, int Quads, int Tokens, int Vectors, typename SpanLevels>
CHASKI_INLINE void sum_group(const SpanLevels& levels, const Int8Span* inputs, GroupPlace place,
                             Ints (&dots)[Tokens][Vectors]) {
  const auto [block, first, group, row] = place;
  CHASKI_UNROLL for (int quad = first; quad < first + Quads; ++quad) {
    typename Dot::Weights weights[Vectors];
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      weights[v] = Dot::prepare(levels.at(block, quad, row + v * kLanes));
      if constexpr (requires { Dot::kIsOneInstruction; }) pin(weights[v]);
    }
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
      const Ints input = splat(inputs[t].quads[block * kQuadsPerBlock + quad]);
      CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Ints before = quad == first ? splat(inputs[t].starts[group]) : dots[t][v];
        dots[t][v] = Dot::add(before, weights[v], input);
        pin(dots[t][v]);
      }
    }
  }
}

/// The same sums, for a processor that multiplies small matrices.
template <typename Dot, int Quads, int Tokens, int Vectors, typename SpanLevels>
CHASKI_INLINE void sum_group_in_pairs(const SpanLevels& levels, const Int8Span* inputs,
                                      GroupPlace place, Ints (&dots)[Tokens][Vectors]) {
  const auto [block, first, group, row] = place;
  Ints pairs[(Tokens + 1) / 2][Vectors][2] = {};
  CHASKI_UNROLL for (int quad = first; quad < first + Quads; quad += 2) {
    const int at = block * kQuadsPerBlock + quad;
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Ints one = levels.at(block, quad, row + v * kLanes);
      const Ints next = levels.at(block, quad + 1, row + v * kLanes);
      CHASKI_UNROLL for (int t = 0; t < Tokens; t += 2) {
        Dot::add_pairs(pairs[t / 2][v], one, next, &inputs[t].quads[at],
                       &inputs[t + 1 < Tokens ? t + 1 : t].quads[at]);
      }
    }
  }
  CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      dots[t][v] = Dot::of_token(pairs[t / 2][v], t % 2) + inputs[t].starts[group];
    }
  }
}

/// The same sums of unpacked levels, for a processor without vectors.
template <typename Dot, int Quads, int Tokens, int Vectors>
CHASKI_INLINE void sum_group_by_lanes(const ByteLevels& levels, const Int8Span* inputs,
                                      GroupPlace place, Ints (&dots)[Tokens][Vectors]) {
  const auto [block, first, group, row] = place;
  const int quad = block * kQuadsPerBlock + first;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(levels.words) + quad * kWordBytes;
  for (int t = 0; t < Tokens; ++t) {
    const auto* own = reinterpret_cast<const std::int8_t*>(&inputs[t].quads[quad]);
    std::int32_t sums[Vectors * kLanes];
    for (int i = 0; i < Vectors * kLanes; ++i) {
      sums[i] = inputs[t].starts[group] +
                Dot::template sum_lane<Quads>(bytes + 4 * (row + i), kWordBytes, own);
    }
    std::memcpy(dots[t], sums, sizeof sums);
  }
}

/// `add(token, vector, weighted, input_scale)` adds the matmul of its last two to a sum.
template <typename Dot, int Tokens, int Vectors, int Quads, typename SpanLevels>
CHASKI_INLINE void add_group(const SpanLevels& levels, const IntegerTile& tile, int block,
                             int first, int row, const auto& add) {
  const int group = block * (kQuadsPerBlock / Quads) + first / Quads;
  Ints dots[Tokens][Vectors];
  if constexpr (requires { Dot::kUnpacksFirst; } && std::is_same_v<SpanLevels, ByteLevels>) {
    sum_group_by_lanes<Dot, Quads>(levels, tile.inputs, {block, first, group, row}, dots);
  } else if constexpr (Tokens > 1 && requires { &Dot::add_pairs; }) {
    sum_group_in_pairs<Dot, Quads>(levels, tile.inputs, {block, first, group, row}, dots);
  } else {
    sum_group<Dot, Quads>(levels, tile.inputs, {block, first, group, row}, dots);
  }
  Floats scales[Vectors];
  CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
    scales[v] = load_floats(&tile.factors->scales[group][row + v * kLanes]);
  }
  CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
    const Floats input_scale = splat(tile.inputs[t].scales[block]);
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      add(t, v, to_floats(Dot::end(dots[t][v])) * scales[v], input_scale);
    }
  }
}

template <int Tokens>
CHASKI_INLINE void prefetch_next_tile(const IntegerTile& tile, int block) {
  constexpr int kBlocks = kSpanColumns / kBlockColumns;
  prefetch_part<Tokens * sizeof(Int8Span), kBlocks>(tile.inputs + Tokens, block);
  prefetch_part<Tokens * kBandRows * sizeof(float), kBlocks>(tile.sums + Tokens * kBandRows, block);
}

template <typename Dot, int Tokens, int Quads, typename SpanLevels>
[[gnu::noinline]] void multiply_in_memory(const SpanLevels levels, const IntegerTile& given,
                                          Prefetcher& shared_prefetcher) {
  const IntegerTile tile = given;
  constexpr int kVectors = vectors_for(Tokens, Dot::kSums, kMaxIntegerVectors);
  Prefetcher prefetcher = shared_prefetcher;
  for (int block = 0; block < tile.blocks; ++block) {
    if constexpr (Tokens == Dot::kTokens) prefetch_next_tile<Tokens>(tile, block);
    for (int row = 0; row < kBandRows; row += kVectors * kLanes) {
      const auto add = [&](int t, int v, Floats a, Floats b) __attribute__((always_inline)) {
        float* sum = tile.sums + t * kBandRows + row + v * kLanes;
        store(sum, multiply_add(a, b, load_floats(sum)));
      };
      prefetcher.take_turn();
      CHASKI_UNROLL for (int first = 0; first < kQuadsPerBlock; first += Quads) {
        add_group<Dot, Tokens, kVectors, Quads>(levels, tile, block, first, row, add);
        leave_in_memory();
      }
    }
  }
  shared_prefetcher = prefetcher;
  if (!tile.has_offset) return;
  const FloatTile totals{tile.inputs->totals, sizeof(Int8Span) / sizeof(float),
                         tile.blocks * kQuadsPerBlock / Quads, tile.sums, kBandRows};
  Prefetcher nothing;
  multiply_float_rows<Tokens>(PlainWeights<float>{tile.factors->negated_offsets[0], kBandRows},
                              totals, kBandRows, nothing);
}

/// The same, where the registers hold a whole band's sums beside its dots.
template <typename Dot, int Tokens, int Quads, typename SpanLevels>
[[gnu::noinline]] void multiply_in_registers(const SpanLevels levels, const IntegerTile& given,
                                             Prefetcher& shared_prefetcher) {
  const IntegerTile tile = given;
  constexpr int kSums = Tokens * kBandVectors;
  Floats sums[kSums];
  const auto add = [&](int t, int v, Floats a, Floats b) __attribute__((always_inline)) {
    sums[t * kBandVectors + v] = multiply_add(a, b, sums[t * kBandVectors + v]);
  };
  CHASKI_UNROLL for (int i = 0; i < kSums; ++i) sums[i] = load_floats(tile.sums + i * kLanes);
  Prefetcher prefetcher = shared_prefetcher;
  for (int block = 0; block < tile.blocks; ++block) {
    if constexpr (Tokens == Dot::kTokens) prefetch_next_tile<Tokens>(tile, block);
    prefetcher.take_turn();
    CHASKI_UNROLL for (int first = 0; first < kQuadsPerBlock; first += Quads) {
      add_group<Dot, Tokens, kBandVectors, Quads>(levels, tile, block, first, 0, add);
    }
  }
  shared_prefetcher = prefetcher;
  for (int group = 0; tile.has_offset && group < tile.blocks * kQuadsPerBlock / Quads; ++group) {
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
      CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
        add(t, v, load_floats(&tile.factors->negated_offsets[group][v * kLanes]),
            splat(tile.inputs[t].totals[group]));
      }
    }
  }
  CHASKI_UNROLL for (int i = 0; i < kSums; ++i) store(tile.sums + i * kLanes, sums[i]);
}

template <typename Dot, int Tokens, int Quads, typename SpanLevels>
void multiply_tile(const SpanLevels levels, const IntegerTile& tile, Prefetcher& prefetcher) {
  if constexpr (kBandVectors <= kMaxIntegerVectors &&
                2 * Dot::kTokens * kBandVectors <= kFloatSums) {
    multiply_in_registers<Dot, Tokens, Quads>(levels, tile, prefetcher);
  } else {
    multiply_in_memory<Dot, Tokens, Quads>(levels, tile, prefetcher);
  }
}

template <typename SpanLevels>
ByteLevels unpack(const SpanLevels levels, int blocks, std::byte* bytes, Prefetcher& prefetcher) {
  if constexpr (std::is_same_v<SpanLevels, ByteLevels>) return levels;
  auto* words = reinterpret_cast<std::int32_t*>(bytes);
  for (int block = 0; block < blocks; ++block) {
    prefetcher.take_turn();
    for (int row = 0; row < kBandRows; row += kLanes) {
      for_each_constant<kQuadsPerBlock>([&](int quad) __attribute__((always_inline)) {
        store(words + (block * kQuadsPerBlock + quad) * kBandRows + row,
              levels.at(block, quad, row));
      });
    }
  }
  return {bytes, nullptr};
}

template <typename Dot, int Tokens, typename SpanLevels>
void multiply_tokens(const SpanMatmul& matmul, const SpanLevels levels, const SpanFactors& factors,
                     int first, Prefetcher& prefetcher) {
  const IntegerTile tile{&factors, reinterpret_cast<const Int8Span*>(matmul.inputs) + first,
                         matmul.sums + first * kBandRows, matmul.blocks(), matmul.tile->has_offset};
  if (matmul.tile->group >= kBlockColumns) {
    multiply_tile<Dot, Tokens, kQuadsPerBlock>(levels, tile, prefetcher);
  } else {
    multiply_tile<Dot, Tokens, kQuadsPerBlock / 2>(levels, tile, prefetcher);
  }
}

/// Whether each run of tokens unpacks the weights in registers. Otherwise all share one unpacked
/// span, which costs fewer operations but more loads and stores.
template <typename Dot>
bool unpacks_in_registers(const SpanMatmul& matmul) {
  if constexpr (requires { Dot::kUnpacksFirst; }) return false;
  if (matmul.tokens <= kMaxDirectTokens) return true;
  if constexpr (requires { Dot::kIsOneInstruction; }) {
    static_assert(Dot::kTokens == kMaxDirectTokens);
    const bool is_cheap = matmul.tile->code_bits == 4;
    if (matmul.has_spare_pipes) return is_cheap || matmul.tokens <= 24;
    return matmul.tokens <= (is_cheap ? 16 : 8);
  }
  return false;
}

template <typename Dot>
void multiply_integers(const SpanMatmul& matmul) {
  const int tokens = matmul.tokens;
  const int vectors =
      vectors_for(tokens < Dot::kTokens ? tokens : Dot::kTokens, Dot::kSums, kMaxIntegerVectors);
  const bool is_direct = unpacks_in_registers<Dot>(matmul);
  // Memory would stand idle while a span is unpacked, so that takes its turns too.
  const bool unpacks = !is_direct && matmul.tile->code_bits < 8;
  const int turns = tiles_for(tokens, Dot::kTokens) * kBandVectors / vectors + (unpacks ? 1 : 0);
  // So does reading the factors, which takes as long as two blocks of one token.
  Prefetcher prefetcher(matmul.ahead, turns * matmul.blocks() + 2, matmul.fetches_near);
  SpanFactors factors;
  prefetcher.take_turn();
  factors.read(*matmul.tile, matmul.weights);
  prefetcher.take_turn();
  if (const int more = matmul.input_format.zero - matmul.tile->zero; more != 0)
    factors.add_to_offsets(more, kSpanColumns / matmul.input_format.group);
  if (is_direct) {
    return with_levels(*matmul.tile, matmul.weights, [&](auto levels) {
      for_each_tile<kMaxDirectTokens>(tokens, [&](int first, auto count) {
        multiply_tokens<Dot, count>(matmul, levels, factors, first, prefetcher);
      });
    });
  }
  ByteLevels bytes{};
  with_levels(*matmul.tile, matmul.weights, [&](auto levels) {
    bytes = unpack(levels, matmul.blocks(), matmul.scratch, prefetcher);
  });
  for_each_tile<Dot::kTokens>(tokens, [&](int first, auto count) {
    multiply_tokens<Dot, count>(matmul, bytes, factors, first, prefetcher);
  });
}

}  // namespace
}  // namespace chaski::backend::cpu
