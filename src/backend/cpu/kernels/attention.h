#pragma once

#include "backend/cpu/kernels/attention_slots.h"
#include "backend/cpu/kernels/float_matmul.h"
#include "backend/cpu/kernels/int16_attention.h"

namespace chaski::backend::cpu {
namespace {

/// Softmax attention in float32, to which each tile of the cache is converted in its turn.
template <typename Element>
class FloatAttention : AttentionSlots {
 public:
  explicit FloatAttention(const AttentionTask& task)
      : AttentionSlots(task),
        tile_(task.scratch),
        queries_(tile_ + kTileSlots * width_),
        scores_(queries_ + rows_ * width_) {}

  void run() {
    start_rows();
    for_each_tile_of_slots([&](int first, int slots, int first_token) {
      const int top = first_token * task_.heads;
      read_keys(first, slots);
      std::memset(scores_, 0, sizeof(float) * rows_ * kTileSlots);
      const FloatTile scoring{queries_, width_, task_.head_size, scores_, kTileSlots};
      multiply_tile(scoring.from_token(top), rows_ - top, task_.values, first);
      for (int row = top; row < rows_; ++row) to_weights(row, sight_of(row / task_.heads, first));

      read_values(first, slots);
      const FloatTile mixing{scores_, kTileSlots, slots, task_.sums.outputs, width_};
      multiply_tile(mixing.from_token(top), rows_ - top, task_.keys, first + kTileSlots);
    });
  }

 private:
  static constexpr bool kHasScales = sizeof(Element) == 1;
  static constexpr int kMaxWaitingRows = 24;

  const Element* keys_of(std::size_t slot) const {
    return reinterpret_cast<const Element*>(task_.keys) + slot / kRunSlots * kRunSlots * width_ +
           slot % kRunSlots;
  }

  const Element* values_of(std::size_t slot) const {
    return reinterpret_cast<const Element*>(task_.values) + slot * width_;
  }

  /// Meanwhile it fetches the tile of `plane` that starts at the position `next`. Few rows wait
  /// for memory, so their columns are cut into a part for each run.
  void multiply_tile(const FloatTile& whole, int rows, const std::byte* plane, int next) const {
    const int parts = rows <= kMaxWaitingRows ? kTileSlots / kRunSlots : 1;
    const int step =
        (whole.columns + parts * kColumnsATurn - 1) / (parts * kColumnsATurn) * kColumnsATurn;
    const int outputs = whole.sum_stride;
    for (int column = 0; column < whole.columns; column += step, next += kRunSlots) {
      FloatTile part = whole;
      part.inputs = static_cast<const float*>(whole.inputs) + column;
      part.columns = whole.columns - column < step ? whole.columns - column : step;
      Prefetcher prefetcher;
      if (next < end_ && task_.positions == nullptr) {
        const std::size_t bytes = sizeof(Element) * kRunSlots * width_;
        prefetcher = Prefetcher({plane + slot_of(next) / kRunSlots * bytes, bytes},
                                float_turns(rows, part.columns, outputs));
      }
      multiply_floats(PlainWeights<float>{tile_ + column * outputs, outputs}, part, rows, outputs,
                      prefetcher);
    }
  }

  void start_rows() {
    clear_sums();
    for (int row = 0; row < rows_; ++row) {
      const float* query = query_of(row / task_.heads, row % task_.heads);
      for (int i = 0; i < width_; i += kLanes)
        store(queries_ + row * width_ + i, load_floats(query + i) * task_.scale);
    }
  }

  /// As [dimension][slot]. What lies past `slots` is masked later.
  void read_keys(int first, int slots) {
    if (!blocks_hold_runs()) return read_scattered_keys(first, slots);
    for (int slot = 0; slot < slots; slot += kRunSlots) {
      const std::size_t run = slot_of(first + slot);
      const Element* keys = keys_of(run);
      for (int i = 0; i < task_.head_size; ++i) {
        CHASKI_UNROLL for (int lane = 0; lane < kRunSlots; lane += kLanes) {
          Floats key = load_floats(keys + i * kRunSlots + lane);
          if constexpr (kHasScales) key *= load_floats(task_.key_scales + run + lane);
          store(tile_ + i * kTileSlots + slot + lane, key);
        }
      }
    }
  }

  /// Four slots that are neighbours in the cache are converted together.
  void read_scattered_keys(int first, int slots) {
    constexpr int kTogether = 4;
    for (int slot = 0; slot < slots;) {
      const std::size_t own = slot_of(first + slot);
      const Element* keys = keys_of(own);
      int count = 1;
      while (count < kTogether && slot + count < slots && (own + count) % kRunSlots != 0 &&
             slot_of(first + slot + count) == own + count)
        ++count;
      const Floats factors = kHasScales ? load_floats(task_.key_scales + own) : splat(1.0F);
      // Lanes past `count` go to later slots, which are written again or masked.
      const bool fits_four = slot + kTogether <= kTileSlots;
      for (int i = 0; i < task_.head_size; ++i) {
        const Floats key = load_floats(keys + i * kRunSlots) * factors;
        float* out = tile_ + i * kTileSlots + slot;
        fits_four ? std::memcpy(out, &key, sizeof(float) * kTogether)
                  : std::memcpy(out, &key, sizeof(float) * count);
      }
      slot += count;
    }
  }

  /// As [slot][dimension].
  void read_values(int first, int slots) {
    const int together = blocks_hold_runs() ? kRunSlots : 1;
    for (int slot = 0; slot < slots; slot += together) {
      const std::size_t run = slot_of(first + slot);
      const Element* values = values_of(run);
      for (int i = 0; i < together * width_; i += kRunSlots) {
        CHASKI_UNROLL for (int lane = 0; lane < kRunSlots; lane += kLanes) {
          store(tile_ + slot * width_ + i + lane, load_floats(values + i + lane));
        }
      }
      for (int i = 0; kHasScales && i < together; ++i) {
        scale(tile_ + (slot + i) * width_, task_.value_scales[run + i]);
      }
    }
  }

  /// Turns a row's scores into weights, and rescales what it has gathered so far to match.
  void to_weights(int row, Sight sight) {
    float* scores = scores_ + row * kTileSlots;
    if (sight.sees_none()) {
      std::memset(scores, 0, sizeof(float) * kTileSlots);
      return;
    }
    const SoftmaxSums& sums = task_.sums;
    Floats masked[kTileVectors];
    Floats peaks = splat(sums.peaks[row]);
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      Floats score = load_floats(scores + v * kLanes);
      if (task_.softcap != 0) score = soft_capped(score, task_.softcap);
      if (task_.slopes != nullptr)
        score -= task_.slopes[row % task_.heads] * to_floats(sight.ages(v));
      masked[v] = sight.masked(v, score, -kInfinity);
      peaks = larger(peaks, masked[v]);
    }
    const float peak = largest_lane(peaks);
    if (peak != sums.peaks[row]) {
      const float decay = exponential(splat(sums.peaks[row] - peak))[0];
      scale(output_of(row), decay);
      sums.totals[row] *= decay;
      sums.peaks[row] = peak;
    }
    Floats total = {};
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      const Floats weights = exponential(masked[v] - peak);
      store(scores + v * kLanes, weights);
      total += weights;
    }
    sums.totals[row] += sum_of_lanes(total);
  }

  float* const tile_;
  float* const queries_;
  float* const scores_;
};

template <typename Int16Dot>
void attend(const AttentionTask& task) {
  with_cache_type(task.cache_type, [&]<typename Element>(Element) {
    if constexpr (!std::is_same_v<Element, std::int16_t>) {
      FloatAttention<Element>(task).run();
    } else if constexpr (!std::is_void_v<Int16Dot>) {
      Int16Attention<Int16Dot>(task).run();
    }
  });
}

inline void score_index_keys(const IndexScores& task) {
  with_float_type(task.type, [&]<typename Element>(Element) {
    for (float* score = task.scores; const std::byte* bytes : task.keys) {
      const auto* key = reinterpret_cast<const Element*>(bytes);
      float total = 0;
      for (int head = 0; head < task.heads; ++head) {
        const float* query = task.queries + head * task.size;
        Floats sum = {};
        for (int i = 0; i < task.size; i += kLanes)
          sum = multiply_add(load_floats(key + i), load_floats(query + i), sum);
        // A NaN counts as 0, so that scores can be ordered.
        total += larger(0.0F, sum_of_lanes(sum));
      }
      *score++ = total;
    }
  });
}

}  // namespace
}  // namespace chaski::backend::cpu
