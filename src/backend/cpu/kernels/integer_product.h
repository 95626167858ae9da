#pragma once

#include "backend/cpu/kernels/tile_spans.h"

// Tiles times int8 inputs. Whatever the number of tokens, an output is the same sum in the same
// order: each group's exact integer sum, times its two scales, and then its offset.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kSpanBlocks = kSpanColumns / kBlockColumns;
inline constexpr int kMostIntegerVectors = 4;

template <typename Dot>
void round_block(const InputFormat& format, const float* values, Int8Block& block) {
  constexpr int kVectors = kBlockColumns / kLanes;
  // Compared as integers, a NaN is the largest, and so reaches the output through the scale.
  Ints magnitudes = {};
  CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
    magnitudes = larger(magnitudes, load<Ints>(values + v * kLanes) & 0x7FFFFFFF);
  }
  const auto peak = as<float>(largest_lane(magnitudes));
  const float scale = peak / 127;
  const float inverse = peak > 1e-30F ? 127 / peak : 0;

  Ints sums[2] = {};
  CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Ints codes = nearest_ints(load_floats(values + v * kLanes) * inverse);
    store_int8s(&block.quads[v * kLanes / 4], codes);
    sums[2 * v / kVectors] = as<Ints>(as<Bits>(sums[2 * v / kVectors]) + as<Bits>(codes));
  }
  if (format.group == kBlockColumns) sums[0] += sums[1];
  block.scale = scale;
  for (int group = 0; group * format.group < kBlockColumns; ++group) {
    // Each half of a quad is summed in a 16-bit half of its own.
    const Bits halves = as<Bits>(sums[group]) << (as<Bits>(lane_numbers()) & 2) * 8;
    const std::uint32_t both = sum_of_lanes(halves);
    const int first = static_cast<std::int16_t>(both);
    const int second = static_cast<std::int16_t>((both - first) >> 16);
    block.starts[group] = Dot::start(format.zero, first, second);
    block.totals[group] = scale * static_cast<float>(first + second);
  }
}

/// What one call of the innermost loop works on.
struct IntegerTile {
  const SpanFactors* factors;
  const Int8Block* inputs;  ///< [token][block]
  float* sums;
  int blocks;
  bool two_groups;  ///< in a block
  bool has_offset;
};

template <typename Dot, int Tokens, int Vectors>
CHASKI_INLINE void add_group(const Ints (&dots)[Tokens][Vectors], const IntegerTile& tile,
                             int block, int half, int row) {
  const int group = tile.two_groups ? 2 * block + half : block;
  const auto add = [&](auto has_offset) __attribute__((always_inline)) {
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
      const Int8Block& input = tile.inputs[t * kSpanBlocks + block];
      const Floats input_scale = splat(input.scale);
      const Floats total = splat(input.totals[half]);
      CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
        const int at = row + v * kLanes;
        float* sum = tile.sums + t * kBandRows + at;
        const Floats scale = load_floats(&tile.factors->scales[group][at]) * input_scale;
        Floats next = multiply_add(to_floats(Dot::end(dots[t][v])), scale, load_floats(sum));
        if constexpr (has_offset) {
          next = multiply_add(load_floats(&tile.factors->negated_offsets[group][at]), total, next);
        }
        store(sum, next);
      }
    }
  };
  tile.has_offset ? add(std::true_type()) : add(std::false_type());
}

template <typename Dot, int Tokens, typename SpanLevels>
[[gnu::noinline]] void multiply_tile(const SpanLevels levels, const IntegerTile tile,
                                     Prefetcher& shared_prefetcher) {
  constexpr int kVectors = vectors_for(Tokens, Dot::kSums, kMostIntegerVectors);
  Prefetcher prefetcher = shared_prefetcher;
  for (int block = 0; block < tile.blocks; ++block) {
    const Int8Block* inputs = tile.inputs + block;
    for (int row = 0; row < kBandRows; row += kVectors * kLanes) {
      prefetcher.take_turn();
      Ints dots[Tokens][kVectors];
      CHASKI_UNROLL for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        const bool second_group = quad == kQuadsPerBlock / 2 && tile.two_groups;
        if (second_group) add_group<Dot>(dots, tile, block, 0, row);
        if (second_group || quad == 0) {
          CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
            const Ints start = splat(inputs[t * kSpanBlocks].starts[quad == 0 ? 0 : 1]);
            CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) dots[t][v] = start;
          }
        }
        typename Dot::Weights weights[kVectors];
        CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
          weights[v] = Dot::prepare(levels.at(block, quad, row + v * kLanes));
        }
        CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
          const Ints input = splat(inputs[t * kSpanBlocks].quads[quad]);
          CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
            dots[t][v] = Dot::add(dots[t][v], weights[v], input);
            pin(dots[t][v]);
          }
        }
      }
      add_group<Dot>(dots, tile, block, tile.two_groups ? 1 : 0, row);
    }
  }
  shared_prefetcher = prefetcher;
}

template <typename SpanLevels>
ByteLevels unpack(const SpanLevels levels, int blocks, std::byte* bytes) {
  if constexpr (std::is_same_v<SpanLevels, ByteLevels>) return levels;
  for (int block = 0; block < blocks; ++block) {
    for (int row = 0; row < kBandRows; row += kLanes) {
      CHASKI_UNROLL for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        store(bytes + (block * kQuadsPerBlock + quad) * kWordBytes + 4 * row,
              levels.at(block, quad, row));
      }
    }
  }
  return {bytes, nullptr};
}

/// Up to this many tokens unpack the weights in registers. More share one unpacking.
inline constexpr int kMostDirectTokens = 3;

template <typename Dot>
void multiply_integers(const BandProduct& product) {
  const quant::TileFormat& format = *product.tile;
  const int tokens = product.tokens;
  const int vectors =
      vectors_for(tokens < Dot::kTokens ? tokens : Dot::kTokens, Dot::kSums, kMostIntegerVectors);
  const int turns = tiles_for(tokens, Dot::kTokens) * kBandVectors / vectors;
  SpanFactors factors;
  for_each_span(product, [&](const Span& span) {
    Prefetcher prefetcher = next_span_prefetcher(product, span, turns * span.blocks());
    factors.read(format, span.weights);
    const auto tile_from = [&](int token) {
      return IntegerTile{&factors,
                         reinterpret_cast<const Int8Block*>(span.inputs) + token * kSpanBlocks,
                         product.sums + token * kBandRows,
                         span.blocks(),
                         format.group < kBlockColumns,
                         format.has_offset};
    };
    if (tokens <= kMostDirectTokens) {
      return with_levels(format, span.weights, [&](auto levels) {
        with_constant<kMostDirectTokens>(tokens, [&](auto count) {
          multiply_tile<Dot, count>(levels, tile_from(0), prefetcher);
        });
      });
    }
    ByteLevels bytes{};
    with_levels(format, span.weights,
                [&](auto levels) { bytes = unpack(levels, span.blocks(), product.scratch); });
    for_each_tile<Dot::kTokens>(tokens, [&](int first, auto count) {
      multiply_tile<Dot, count>(bytes, tile_from(first), prefetcher);
    });
  });
}

}  // namespace
}  // namespace chaski::backend::cpu
