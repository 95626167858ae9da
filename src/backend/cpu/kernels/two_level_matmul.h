#pragma once

#include "backend/cpu/kernels/integer_matmul.h"

// Tiles whose scales have two levels, times int8 inputs. Multiplications bound a matmul's speed,
// and here the scales take few: the sums of two groups share a lane, as int16, and one dot product
// applies both fine scales. If the inputs have one scale, a whole span is one exact integer sum.
namespace chaski::backend::cpu {
namespace {

/// Added to both halves of a lane, it keeps the lower from borrowing from the upper.
inline constexpr std::uint32_t kPairBias = 0x80008000;

CHASKI_INLINE Ints swap_halves(Ints lanes) {
  return as<Ints>(as<Bits>(lanes) << 16 | as<Bits>(lanes) >> 16);
}

/// Rounds the `index`-th run of `Columns` inputs, with `largest_code` for their peak. Returns the
/// largest sum, either way, that any weights could make of one of their groups.
template <int Columns, int Group>
int round_groups(const InputFormat& format, const float* values, int index, float peak,
                 int largest_code, TwoLevelSpan& span) {
  constexpr int kGroups = Columns / Group;
  const auto codes_in_peak = static_cast<float>(largest_code);
  const float inverse = peak > 1e-30F ? codes_in_peak / peak : 0;
  span.scales[index] = peak / codes_in_peak;
  // The positive codes are summed in the lower half of a lane, and the negative ones in the upper.
  Bits halves[kGroups] = {};
  CHASKI_UNROLL for (int at = 0; at < Columns; at += kLanes) {
    const Ints codes = nearest_ints(load_floats(values + at) * inverse);
    store_int8s(&span.quads[(index * Columns + at) / 4], codes);
    halves[at / Group] += codes < 0 ? -as<Bits>(codes) << 16 : as<Bits>(codes);
  }
  const Bits both = sums_of_lanes(halves);
  const auto up = as<Ints>(both & 0xFFFF), down = as<Ints>(both >> 16);
  const int worst = largest_lane<kGroups / 2>(
      larger(format.top * up + format.zero * down, format.top * down + format.zero * up));
  const Ints totals = up - down;
  for (int group = 0, pair = index * kGroups / 2; group < kGroups; group += 2, ++pair) {
    const int first = totals[group], second = totals[group + 1];
    span.starts[pair] = kPairBias - format.zero * (first + (std::uint32_t{1} << 16) * second);
    span.totals[pair] = pair_of_shorts(second, first);
  }
  return worst;
}

/// Gives each run of `Columns` inputs a scale. A run in which a group's sum could leave 16 bits is
/// rounded again to fewer steps. That takes a group whose inputs are nearly all as large as the
/// peak, so they lose little by it.
template <int Columns, int Group>
void round_runs(const InputFormat& format, const float* values, TwoLevelSpan& span) {
  constexpr int kLargestSum = std::numeric_limits<std::int16_t>::max();
  for (int index = 0; index < kSpanColumns / Columns; ++index, values += Columns) {
    const float peak = largest_magnitude<Columns>(values);
    for (int largest_code = 127;;) {
      const int worst =
          round_groups<Columns, Group>(format, values, index, peak, largest_code, span);
      if (worst <= kLargestSum || !(peak < kInfinity)) break;
      largest_code = largest_code * kLargestSum / worst;
    }
  }
}

/// Only for a path whose vectors have a lane for each group.
template <int Lanes>
  requires(Lanes >= quant::kMaxGroups)
void round_span(const InputFormat& format, const float* values, TwoLevelSpan& span) {
  constexpr int kHalf = kBlockColumns / 2;
  if (!format.has_one_scale) return round_runs<kBlockColumns, kHalf>(format, values, span);
  if (format.group == kHalf) return round_runs<kSpanColumns, kHalf>(format, values, span);
  round_runs<kSpanColumns, kBlockColumns>(format, values, span);
}

/// A span's scales or its offsets.
struct alignas(kCacheLine) TwoLevelFactors {
  float coarse[kBandRows];
  /// In pairs, with the first in the upper half, or else each alone in a lower half.
  std::int32_t fine[quant::kMaxGroups / 2][kBandRows];

  void read(const quant::TileFormat& format, const std::byte* packed, bool is_paired = true) {
    CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
      store(coarse + row,
            format.wide ? load<Floats>(packed + 4 * row) : load_halves(packed + 2 * row));
    }
    const std::byte* bytes = packed + format.coarse_bytes() * kBandRows;
    const int groups = format.groups();
    for (int group = 0; !is_paired && group < groups; ++group, bytes += kBandRows) {
      CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
        store(&fine[group][row], load_int8s(bytes + row) & 0xFFFF);
      }
    }
    for (int pair = 0; is_paired && pair < groups / 2; ++pair, bytes += 2 * kBandRows) {
      CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
        store(&fine[pair][row], as<Bits>(load_int8s(bytes + row)) << 16 |
                                    (as<Bits>(load_int8s(bytes + kBandRows + row)) & 0xFFFF));
      }
    }
  }
};

/// How the fine scales are applied. The last two give the same bits.
enum class Scaling {
  ByBlock,  ///< to a pair of groups, and then as floats the scale of that block of inputs
  ByPairs,  ///< to a pair of groups, for inputs of one scale
  ByGroups  ///< to one group of a whole block, for inputs of one scale and levels with no zero
};

/// What one call of the innermost loop works on.
struct TwoLevelTile {
  const TwoLevelFactors* scales;
  const TwoLevelFactors* offsets;  ///< null if there are none
  const TwoLevelSpan* inputs;      ///< [token]
  float* sums;
};

/// The columns that the loop over a span takes at a time.
inline constexpr int kPairColumns = 2 * kBlockColumns;

/// Adds the products of one quad, which is counted from the start of `block`.
template <typename Dot, int Tokens>
CHASKI_INLINE void add_quad(const auto& levels, const TwoLevelTile& tile, int block, int quad,
                            Ints (&dots)[Tokens][kBandVectors], const auto& dot_before) {
  Ints weights[kBandVectors];
  CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
    weights[v] = levels.at(block + quad / kQuadsPerBlock, quad % kQuadsPerBlock, v * kLanes);
    pin(weights[v]);
  }
  CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
    const Ints input = splat(tile.inputs[t].quads[block * kQuadsPerBlock + quad]);
    CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
      dots[t][v] = Dot::add(dot_before(t, dots[t][v]), weights[v], input);
      pin(dots[t][v]);
    }
  }
}

/// Adds the pair of groups that starts at the quad `first` of the two blocks from `block` on.
/// Without `OneScale`, the sums are the bits of floats.
template <typename Dot, typename Int16Dot, int Quads, bool OneScale, int Tokens>
CHASKI_INLINE void add_pair_of_groups(const auto& levels, const TwoLevelTile& tile, int block,
                                      int first, Ints (&sums)[Tokens][kBandVectors]) {
  const int pair = (block * kQuadsPerBlock + first) / (2 * Quads);
  Ints dots[Tokens][kBandVectors];
  CHASKI_UNROLL for (int quad = first; quad < first + 2 * Quads; ++quad) {
    const auto dot_before = [&](int t, const Ints& dot) __attribute__((always_inline)) {
      if (quad == first) return splat(tile.inputs[t].starts[pair]);
      // The first group is done. It trades places with the second one's start.
      return quad == first + Quads ? swap_halves(dot) : dot;
    };
    add_quad<Dot>(levels, tile, block, quad, dots, dot_before);
  }
  CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
    const auto scales = load<Ints>(&tile.scales->fine[pair][v * kLanes]);
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
      const auto both = as<Ints>(as<Bits>(dots[t][v]) ^ kPairBias);
      if constexpr (OneScale) {
        sums[t][v] = Int16Dot::add(sums[t][v], both, scales);
      } else {
        sums[t][v] =
            as<Ints>(multiply_add(to_floats(Int16Dot::multiply(both, scales)),
                                  splat(tile.inputs[t].scales[pair]), as<Floats>(sums[t][v])));
      }
      pin(sums[t][v]);
    }
  }
}

/// Adds the group that is the block `block`. Its sum is all in the lower half of a lane.
template <typename Dot, typename Int16Dot, int Tokens>
CHASKI_INLINE void add_lone_group(const auto& levels, const TwoLevelTile& tile, int block,
                                  Ints (&sums)[Tokens][kBandVectors]) {
  Ints dots[Tokens][kBandVectors];
  CHASKI_UNROLL for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
    const auto dot_before = [&](int /*t*/, const Ints& dot) __attribute__((always_inline)) {
      return quad == 0 ? Dot::fresh_zero() : dot;
    };
    add_quad<Dot>(levels, tile, block, quad, dots, dot_before);
  }
  CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
    const auto scales = load<Ints>(&tile.scales->fine[block][v * kLanes]);
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
      sums[t][v] = Int16Dot::add(sums[t][v], dots[t][v], scales);
      pin(sums[t][v]);
    }
  }
}

/// Applies the coarse scales and the offsets to a span's integer sums, and adds them to the tile's.
template <typename Int16Dot, int Pairs, int Tokens>
CHASKI_INLINE void add_span(const TwoLevelTile& tile, const Ints (&sums)[Tokens][kBandVectors]) {
  Floats scaled[Tokens][kBandVectors];
  CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
    const Floats coarse = load_floats(&tile.scales->coarse[v * kLanes]);
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) scaled[t][v] = to_floats(sums[t][v]) * coarse;
  }
  if (tile.offsets != nullptr) {
    Ints offsets[Tokens][kBandVectors] = {};
    CHASKI_UNROLL for (int pair = 0; pair < Pairs; ++pair) {
      CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
        const auto fine = load<Ints>(&tile.offsets->fine[pair][v * kLanes]);
        CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
          offsets[t][v] = Int16Dot::add(offsets[t][v], fine, splat(tile.inputs[t].totals[pair]));
          pin(offsets[t][v]);
        }
      }
    }
    CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
      const Floats coarse = load_floats(&tile.offsets->coarse[v * kLanes]);
      CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
        scaled[t][v] = multiply_add(-to_floats(offsets[t][v]), coarse, scaled[t][v]);
      }
    }
  }
  CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
    const Floats input_scale = splat(tile.inputs[t].scales[0]);
    CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
      float* out = tile.sums + t * kBandRows + v * kLanes;
      store(out, multiply_add(scaled[t][v], input_scale, load_floats(out)));
    }
  }
}

/// The same for sums of floats, which have the inputs' scales in them.
template <int Tokens>
CHASKI_INLINE void add_scaled_span(const TwoLevelTile& tile,
                                   const Ints (&sums)[Tokens][kBandVectors]) {
  CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
    const Floats coarse = load_floats(&tile.scales->coarse[v * kLanes]);
    CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
      float* out = tile.sums + t * kBandRows + v * kLanes;
      store(out, multiply_add(as<Floats>(sums[t][v]), coarse, load_floats(out)));
    }
  }
}

/// For `count` tiles of `Tokens` tokens, from `first` on.
template <typename Dot, typename Int16Dot, int Tokens, int Quads, Scaling How, typename SpanLevels>
[[gnu::noinline]] void multiply_two_level_tiles(const SpanLevels levels, const TwoLevelTile& first,
                                                int count, Prefetcher& shared_prefetcher) {
  constexpr int kTurns = kSpanColumns / kPairColumns;
  Prefetcher prefetcher = shared_prefetcher;
  for (TwoLevelTile tile = first; count > 0;
       --count, tile.inputs += Tokens, tile.sums += Tokens * kBandRows) {
    Ints sums[Tokens][kBandVectors] = {};
    _Pragma("GCC unroll 1") for (int turn = 0; turn < kTurns; ++turn) {
      if constexpr (Tokens == Dot::kTokens) {
        prefetch_part<Tokens * sizeof(TwoLevelSpan), kTurns>(tile.inputs + Tokens, turn);
        prefetch_part<Tokens * kBandRows * sizeof(float), kTurns>(tile.sums, turn);
      }
      prefetcher.take_turn();
      if constexpr (How == Scaling::ByGroups) {
        add_lone_group<Dot, Int16Dot>(levels, tile, 2 * turn, sums);
        add_lone_group<Dot, Int16Dot>(levels, tile, 2 * turn + 1, sums);
      } else {
        CHASKI_UNROLL for (int quad = 0; quad < kPairColumns / 4; quad += 2 * Quads) {
          add_pair_of_groups<Dot, Int16Dot, Quads, How == Scaling::ByPairs>(levels, tile, 2 * turn,
                                                                            quad, sums);
        }
      }
    }
    if constexpr (How == Scaling::ByBlock) {
      add_scaled_span(tile, sums);
    } else {
      add_span<Int16Dot, kSpanColumns / (8 * Quads)>(tile, sums);
    }
    leave_in_memory();
  }
  shared_prefetcher = prefetcher;
}

template <typename Dot, typename Int16Dot>
void multiply_two_level(const SpanMatmul& matmul) {
  const quant::TileFormat& format = *matmul.tile;
  // More tokens than this do better to share one unpacked span.
  const bool is_direct =
      matmul.has_spare_pipes ? matmul.tokens <= 64 : unpacks_in_registers<Dot>(matmul);
  // Where every operation takes a dot product's pipe, sharing a lane costs more than it saves.
  const bool is_paired = matmul.has_spare_pipes || format.code_bits != 4 || format.table ||
                         format.group != kBlockColumns || matmul.input_format.zero != 0;
  const int turns = tiles_for(matmul.tokens, Dot::kTokens) * (kSpanColumns / kPairColumns) +
                    (is_direct ? 0 : matmul.blocks());
  Prefetcher prefetcher(matmul.ahead, turns + 1, matmul.fetches_near);
  prefetcher.take_turn();
  TwoLevelFactors scales, offsets;
  scales.read(format, matmul.weights, is_paired);
  if (format.has_offset) offsets.read(format, matmul.weights + kBandRows * format.scale_bytes());

  const auto multiply_tokens = [&]<int Quads, Scaling How>(auto levels) {
    for_each_run_of_tiles<Dot::kTokens>(matmul.tokens, [&](int first, auto tokens, int count) {
      const TwoLevelTile tile{&scales, format.has_offset ? &offsets : nullptr,
                              reinterpret_cast<const TwoLevelSpan*>(matmul.inputs) + first,
                              matmul.sums + first * kBandRows};
      multiply_two_level_tiles<Dot, Int16Dot, tokens, Quads, How>(levels, tile, count, prefetcher);
    });
  };
  const auto multiply_groups = [&]<bool OneScale, typename SpanLevels>(std::bool_constant<OneScale>,
                                                                       SpanLevels levels) {
    if constexpr (OneScale && (std::is_same_v<SpanLevels, Levels<4, false>> ||
                               std::is_same_v<SpanLevels, ByteLevels>)) {
      if (!is_paired)
        return multiply_tokens.template operator()<kQuadsPerBlock, Scaling::ByGroups>(levels);
    }
    if constexpr (OneScale) {
      if (format.group == kBlockColumns)
        return multiply_tokens.template operator()<kQuadsPerBlock, Scaling::ByPairs>(levels);
    }
    multiply_tokens.template
    operator()<kQuadsPerBlock / 2, OneScale ? Scaling::ByPairs : Scaling::ByBlock>(levels);
  };
  with_levels(
      format, matmul.weights, [&]<int CodeBits, bool HasTable>(Levels<CodeBits, HasTable> levels) {
        constexpr std::bool_constant<CodeBits <= kMaxBitsForOneScale> kOneScale;
        if (is_direct) return multiply_groups(kOneScale, levels);
        multiply_groups(kOneScale, unpack(levels, matmul.blocks(), matmul.scratch, prefetcher));
      });
}

}  // namespace
}  // namespace chaski::backend::cpu
