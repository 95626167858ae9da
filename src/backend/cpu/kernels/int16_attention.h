#pragma once

#include "backend/cpu/kernels/attention_slots.h"

// Attention over a cache of int16. Queries and softmax weights are rounded to int16 too, so both
// matmuls are exact integer dot products that read the cache as it is stored.
namespace chaski::backend::cpu {
namespace {

inline constexpr float kLargestInt16 = 32767;
inline constexpr float kLog2E = 1.44269504F;

/// Rounds a head, and fills it up to whole runs with zeros. Returns what one step is worth, which
/// is NaN unless all values are finite. With `bounds_norm`, a dot product of two such heads fits in
/// 32 bits.
inline float round_to_int16(const float* values, int count, bool bounds_norm, std::int16_t* out) {
  constexpr float kLargestNorm = 46000;  // √2³¹, less what rounding can add
  const int padded = padded_head_size(count);
  const auto at = [&](int i) __attribute__((always_inline)) {
    return lane_numbers() < count - i ? load_floats(values + i) : Floats{};
  };
  // Compared as integers, a NaN is the largest.
  Ints magnitudes = {};
  for (int i = 0; i < padded; i += kLanes)
    magnitudes = larger(magnitudes, as<Ints>(at(i)) & 0x7FFFFFFF);
  const auto peak = as<float>(largest_lane(magnitudes));
  if (const bool is_finite = peak < kInfinity; !is_finite || peak < 1e-30F) {
    std::memset(out, 0, sizeof *out * padded);
    return is_finite ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  float largest_code = kLargestInt16;
  if (bounds_norm) {
    Floats squares = {};
    for (int i = 0; i < padded; i += kLanes) {
      const Floats relative = at(i) * (1 / peak);
      squares = multiply_add(relative, relative, squares);
    }
    largest_code = smaller(largest_code, kLargestNorm / __builtin_sqrtf(sum_of_lanes(squares)));
  }
  for (int i = 0; i < padded; i += kLanes)
    store_uint16s(out + i, nearest_ints(at(i) * (largest_code / peak)) & 0xFFFF);
  return peak / largest_code;
}

/// 2ˣ within 4e-6, for x up to 127. It stops falling at 2⁻⁵⁸, which no int16 weight can tell from
/// 0.
CHASKI_INLINE Floats short_power_of_two(Floats x) {
  const auto near_one = [](Floats rest) __attribute__((always_inline)) {
    Floats series = splat(9.5828e-3F);
    CHASKI_UNROLL for (const float term : {5.590643e-2F, 0.24024099F, 0.69312419F, 1.0F}) {
      series = multiply_add(series, rest, splat(term));
    }
    return series;
  };
  // Against a constant that it knows, g++ takes two instructions for a maximum.
  auto lowest = as<Ints>(splat(-58.0F));
  pin(lowest);
  const Floats bounded = larger(x, as<Floats>(lowest));
#ifdef CHASKI_SCALES_BY_POWERS
  const Floats rest = less_nearest_integer(bounded);
  return times_power_of_two(near_one(rest), bounded - rest);
#else
  const Floats shifted = bounded + kRounder;
  return as<Floats>(as<Bits>(near_one(bounded - (shifted - kRounder))) + (as<Bits>(shifted) << 23));
#endif
}

#ifndef CHASKI_SCALES_BY_POWERS
CHASKI_INLINE bool any_above(Floats values, Floats bounds) {
  return largest_lane(larger(bounds, values)) > bounds[0];
}
#endif

/// `Int16Dot::add(sum, a, b)` adds both products of two pairs of int16 to each lane. Until the
/// end, scores and peaks are logarithms to base 2.
template <typename Int16Dot>
class Int16Attention : AttentionSlots {
 public:
  explicit Int16Attention(const AttentionTask& task)
      : AttentionSlots(task),
        pairs_(width_ / 2),
        gathered_(reinterpret_cast<Pair*>(task.scratch)),
        gathered_scales_(task.scratch + kTileSlots * width_),
        scores_(gathered_ + kTileSlots * (width_ + 2)),
        totals_(reinterpret_cast<float*>(scores_ + rows_ * kTileSlots)),
        queries_(reinterpret_cast<Pair*>(totals_ + rows_ * kLanes)),
        query_steps_(reinterpret_cast<float*>(queries_ + rows_ * pairs_)),
        weight_steps_(query_steps_ + rows_),
        inverse_steps_(weight_steps_ + rows_ + kLanes),
        weight_sums_(totals_ + (inverse_steps_ + rows_ + 2 * kLanes - totals_) / kLanes * kLanes) {}

  void run() {
    start_rows();
    for_each_tile_of_slots([&](int first, int slots, int first_token) {
      const Tile tile = blocks_hold_runs() ? tile_in_cache(first) : gather(first, slots);
      const Tile next = blocks_hold_runs() ? tile_in_cache(first + kTileSlots) : tile;
      const int top = first_token * task_.heads;
      // Only the first rows fetch the next tile.
      for_each_tile<kRowsTogether>(rows_ - top, [&](int row, auto count) {
        row == 0 ? score<count, true>(top, tile, next) : score<count, false>(top + row, tile, next);
      });
      to_weights(first, first_token, tile);
      for_each_tile<kRowsTogether>(rows_ - top, [&](int row, auto count) {
        const int runs = tiles_for(slots, kRunSlots);
        row == 0 ? mix<count, true>(top, tile, next, runs)
                 : mix<count, false>(top + row, tile, next, runs);
      });
    });
    for (int row = 0; row < rows_; ++row) {
      task_.sums.totals[row] = sum_of_lanes(load_floats(totals_ + row * kLanes));
      task_.sums.peaks[row] /= kLog2E;
    }
  }

 private:
  using Pair = std::int32_t;

  static constexpr int kRuns = kTileSlots / kRunSlots;
  static constexpr int kRowsTogether = 6;
  static constexpr int kRowsSummedTogether = 4;
  /// A row keeps its peak until a score is this far above it. That is rare, and loses nothing,
  /// since each tile's weights are rounded to a step of their own.
  static constexpr float kPeakSlack = 8;
  static constexpr int kVectorsTogether = kRegisters / 8;

  struct Run {
    const Pair* keys;
    const Pair* values;
    const float* key_steps;
    const float* value_steps;
  };
  struct Tile {
    Run runs[kRuns];
  };

  void start_rows() {
    clear_sums();
    std::memset(totals_, 0, sizeof(float) * rows_ * kLanes);
    for (int token = 0, row = 0; token < task_.tokens; ++token) {
      for (int head = 0; head < task_.heads; ++head, ++row) {
        auto* codes = reinterpret_cast<std::int16_t*>(queries_ + row * pairs_);
        query_steps_[row] = kLog2E * task_.scale *
                            round_to_int16(query_of(token, head), task_.head_size, true, codes);
      }
    }
  }

  Run run_at(std::size_t slot) const {
    return {reinterpret_cast<const Pair*>(task_.keys) + slot * pairs_,
            reinterpret_cast<const Pair*>(task_.values) + slot * pairs_, task_.key_scales + slot,
            task_.value_scales + slot};
  }

  /// The last run stands for any that lie past the end, whose slots are masked.
  Tile tile_in_cache(int first) const {
    const int last = (task_.first_position + task_.tokens - 1) / kRunSlots * kRunSlots;
    Tile tile;
    for (int run = 0; run < kRuns; ++run)
      tile.runs[run] = run_at(slot_of(smaller(first + run * kRunSlots, last)));
    return tile;
  }

  /// Copies scattered slots into whole runs.
  Tile gather(int first, int slots) {
    Pair* keys = gathered_;
    Pair* values = gathered_ + kTileSlots * pairs_;
    float* steps = gathered_scales_;
    std::memset(steps, 0, 2 * kTileSlots * sizeof(float));
    for (int slot = 0; slot < slots; ++slot) {
      const std::size_t own = slot_of(first + slot);
      const int from = own % kRunSlots, to = slot % kRunSlots, start = (slot - to) * pairs_;
      const Run run = run_at(own - from);
      for (int i = 0; i < pairs_; ++i)
        keys[start + i * kRunSlots + to] = run.keys[i * kRunSlots + from];
      Pair* pairs = values + start + to / 2 * width_;
      for (int i = 0; i < width_; i += kLanes) {
        const Bits codes = load<Bits>(run.values + from / 2 * width_ + i) >> from % 2 * 16 & 0xFFFF;
        store(pairs + i, to % 2 == 0 ? codes : load<Bits>(pairs + i) | codes << 16);
      }
      steps[slot] = run.key_steps[from];
      steps[kTileSlots + slot] = run.value_steps[from];
    }
    Tile tile;
    for (int slot = 0; slot < kTileSlots; slot += kRunSlots) {
      tile.runs[slot / kRunSlots] = {keys + slot * pairs_, values + slot * pairs_, steps + slot,
                                     steps + kTileSlots + slot};
    }
    return tile;
  }

  /// sums[row][vector] += inputs[row] · cached[vector], for one pair.
  template <int Rows, int Vectors>
  CHASKI_INLINE static void add_pair(Ints (&sums)[Rows][Vectors], const Ints (&cached)[Vectors],
                                     const Pair* inputs, int input_stride) {
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      const Ints input = splat(load<Pair>(inputs + r * input_stride));
      CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Int16Dot::add(sums[r][v], cached[v], input);
        pin(sums[r][v]);
      }
    }
  }

  template <int Rows, bool Fetches>
  [[gnu::noinline]] void score(int row, const Tile& tile, const Tile& ahead) const {
    const int pairs = pairs_;
    const Pair* queries = queries_ + row * pairs;
    for (int first = 0; first < kTileSlots; first += kVectorsTogether * kLanes) {
      const Run* runs = &tile.runs[first / kRunSlots];
      const Run* later = &ahead.runs[first / kRunSlots];
      Ints sums[Rows][kVectorsTogether] = {};
      for (int pair = 0; pair < pairs; ++pair) {
        Ints keys[kVectorsTogether];
        CHASKI_UNROLL for (int v = 0; v < kVectorsTogether; ++v) {
          const int run = v * kLanes / kRunSlots, lane = v * kLanes % kRunSlots;
          keys[v] = load<Ints>(runs[run].keys + pair * kRunSlots + lane);
          if (Fetches && lane == 0) __builtin_prefetch(later[run].keys + pair * kRunSlots);
        }
        add_pair(sums, keys, queries + pair, pairs);
      }
      Pair* scores = scores_ + row * kTileSlots + first;
      CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
        CHASKI_UNROLL for (int v = 0; v < kVectorsTogether; ++v) {
          store(scores + r * kTileSlots + v * kLanes, sums[r][v]);
        }
      }
    }
  }

  [[gnu::noinline]] void to_weights(int first, int first_token, const Tile& tile) const {
    Floats key_steps[kTileVectors], value_steps[kTileVectors];
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      const Run& run = tile.runs[v * kLanes / kRunSlots];
      key_steps[v] = load_floats(run.key_steps + v * kLanes % kRunSlots);
      value_steps[v] = load_floats(run.value_steps + v * kLanes % kRunSlots);
    }
    const int top = first_token * task_.heads;
    for (int token = first_token, row = top; token < task_.tokens; ++token) {
      const Sight sight = sight_of(token, first);
      const bool is_plain = sight.sees_all() && task_.softcap == 0 && task_.slopes == nullptr;
      for (int head = 0; head < task_.heads; ++head, ++row) {
        is_plain ? exponentiate<true>(row, head, sight, key_steps, value_steps)
                 : exponentiate<false>(row, head, sight, key_steps, value_steps);
      }
    }
    for (int row = top; row < rows_; row += kRowsSummedTogether) choose_steps(row);
    for (int row = top; row < rows_; ++row) round_weights(row);
  }

  /// Replaces a row's scores with their exponentials times the values' steps, and leaves the sum of
  /// those in `weight_sums_`. It rescales what the row has gathered so far to match.
  template <bool IsPlain>
  CHASKI_INLINE void exponentiate(int row, int head, Sight sight,
                                  const Floats (&key_steps)[kTileVectors],
                                  const Floats (&value_steps)[kTileVectors]) const {
    Pair* own = scores_ + row * kTileSlots;
    float& peak = task_.sums.peaks[row];
    Floats scores[kTileVectors];
    Floats peaks = splat(peak);
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      scores[v] = to_floats(load<Ints>(own + v * kLanes)) * key_steps[v] * query_steps_[row];
      if constexpr (!IsPlain) {
        if (task_.softcap != 0) scores[v] = soft_capped(scores[v], kLog2E * task_.softcap);
        if (task_.slopes != nullptr)
          scores[v] -= kLog2E * task_.slopes[head] * to_floats(sight.ages(v));
        scores[v] = sight.masked(v, scores[v], -kInfinity);
      }
      peaks = larger(peaks, scores[v]);
    }
    Floats total = load_floats(totals_ + row * kLanes);
    if (any_above(peaks, splat(peak + kPeakSlack))) [[unlikely]] {
      const float higher = largest_lane(peaks);
      const Floats decay = short_power_of_two(splat(peak - higher));
      scale(output_of(row), decay[0]);
      total *= decay;
      peak = higher;
    }
    const Floats shift = splat(peak);
    Floats sum = {};
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      Floats weights = short_power_of_two(scores[v] - shift);
      if constexpr (!IsPlain) weights = sight.masked(v, weights, 0);
      total += weights;
      weights *= value_steps[v];
      sum += weights;
      store(own + v * kLanes, weights);
    }
    store(totals_ + row * kLanes, total);
    store(weight_sums_ + row * kLanes, sum);
  }

  /// For the rows from `first` on. The last stands for any past the end.
  CHASKI_INLINE void choose_steps(int first) const {
    Floats sums[kRowsSummedTogether];
    CHASKI_UNROLL for (int i = 0; i < kRowsSummedTogether; ++i) {
      sums[i] = load_floats(weight_sums_ + smaller(first + i, rows_ - 1) * kLanes);
    }
    const Floats steps = larger(splat(1e-30F), sums_of_lanes(sums) * (1 / kLargestInt16));
    store(weight_steps_ + first, steps);
    store(inverse_steps_ + first, 1 / steps);
  }

  /// Rounds a row's weights in place. Their sum fits in int16, so the mixed values fit in 32 bits.
  CHASKI_INLINE void round_weights(int row) const {
    Pair* own = scores_ + row * kTileSlots;
    const Floats inverse = splat(inverse_steps_[row]);
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      const Floats shifted = multiply_add(load<Floats>(own + v * kLanes), inverse, splat(kRounder));
      store_uint16s(own + v * kLanes / 2, as<Ints>(shifted) & 0xFFFF);
    }
  }

  template <int Rows, bool Fetches>
  void mix(int row, const Tile& tile, const Tile& ahead, int runs) const {
    constexpr int kTogether = kVectorsTogether * kLanes;
    int first = 0;
    for (; first + kTogether <= width_; first += kTogether)
      mix_dimensions<Rows, Fetches, kVectorsTogether>(row, first, tile, ahead, runs);
    if constexpr (kTogether > kRunSlots) {
      for (; first < width_; first += kLanes)
        mix_dimensions<Rows, Fetches, 1>(row, first, tile, ahead, runs);
    }
  }

  template <int Rows, bool Fetches, int Vectors>
  [[gnu::noinline]] void mix_dimensions(int row, int first, const Tile& tile, const Tile& ahead,
                                        int runs) const {
    const int width = width_;
    const Pair* weights = scores_ + row * kTileSlots;
    Ints sums[Rows][Vectors] = {};
    for (int run = 0; run < runs; ++run) {
      const Pair* own = tile.runs[run].values + first;
      const Pair* later = ahead.runs[run].values + first;
      if constexpr (Fetches) {
        __builtin_prefetch(ahead.runs[run].key_steps);
        __builtin_prefetch(ahead.runs[run].value_steps);
      }
      for (int pair = 0; pair < kRunSlots / 2; ++pair, own += width, later += width) {
        Ints values[Vectors];
        CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
          values[v] = load<Ints>(own + v * kLanes);
          if (Fetches && v * sizeof(Ints) % kCacheLine == 0) __builtin_prefetch(later + v * kLanes);
        }
        add_pair(sums, values, weights++, kTileSlots);
      }
    }
    float* outputs = output_of(row) + first;
    const float* steps = weight_steps_ + row;
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats step = splat(steps[r]);
      CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
        float* output = outputs + r * width + v * kLanes;
        store(output, multiply_add(to_floats(sums[r][v]), step, load_floats(output)));
      }
    }
  }

  const int pairs_;  ///< in a head
  Pair* const gathered_;
  float* const gathered_scales_;
  Pair* const scores_;   ///< [row][slot]; the row's weights then take their place
  float* const totals_;  ///< a vector for each row, whose lanes are summed at the end
  Pair* const queries_;
  float* const query_steps_;
  float* const weight_steps_;
  float* const inverse_steps_;
  float* const weight_sums_;  ///< a vector for each row, of one tile
};

}  // namespace
}  // namespace chaski::backend::cpu
