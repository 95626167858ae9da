#pragma once

#include "backend/cpu/kernels/float_matmul.h"

namespace chaski::backend::cpu {
namespace {

/// Softmax attention, one tile of the cache after another. A row is one head of one token.
template <typename Element>
class Attention {
 public:
  explicit Attention(const AttentionTask& task)
      : task_(task),
        rows_(task.tokens * task.heads),
        width_(padded_head_size(task.head_size)),
        end_(task.first_position + task.tokens),
        tile_(task.scratch),
        queries_(tile_ + kTileSlots * width_),
        outputs_(queries_ + rows_ * width_),
        scores_(outputs_ + rows_ * width_),
        peaks_(scores_ + rows_ * kTileSlots),
        totals_(peaks_ + rows_) {}

  void run() {
    start_rows();
    const int oldest = task_.first_position + 1 - task_.sliding_window;
    for (int first = oldest > 0 ? oldest / kTileSlots * kTileSlots : 0; first < end_;
         first += kTileSlots) {
      const int slots = end_ - first < kTileSlots ? end_ - first : kTileSlots;
      // Tokens before the tile see none of it.
      const int row =
          first > task_.first_position ? (first - task_.first_position) * task_.heads : 0;

      read_keys(first, slots);
      std::memset(scores_, 0, sizeof(float) * rows_ * kTileSlots);
      const FloatTile scoring{queries_, width_, task_.head_size, scores_, kTileSlots};
      multiply_tile(scoring.from_token(row), rows_ - row, task_.values, first);
      for (int r = row; r < rows_; ++r) {
        const int position = task_.first_position + r / task_.heads;
        to_weights(r, position + 1 - first, window_at(position));
      }

      read_values(first, slots);
      const FloatTile mixing{scores_, kTileSlots, slots, outputs_, width_};
      multiply_tile(mixing.from_token(row), rows_ - row, task_.keys, first + kTileSlots);
    }
    finish_rows();
  }

 private:
  static constexpr bool kHasScales = sizeof(Element) == 1;
  static constexpr int kMaxWaitingRows = 24;

  /// Any block can stand for one that the window hides: its keys are masked, and values are finite.
  std::size_t slot_of(int position) const {
    if (task_.positions != nullptr) position = task_.positions[position];
    const int entry = task_.blocks[position / task_.block_size * task_.block_stride];
    const std::size_t block = entry < 0 ? 0 : entry;
    return block * task_.block_size + position % task_.block_size;
  }

  const Element* keys_of(std::size_t slot) const {
    return reinterpret_cast<const Element*>(task_.keys) + slot / kRunSlots * kRunSlots * width_ +
           slot % kRunSlots;
  }

  const Element* values_of(std::size_t slot) const {
    return reinterpret_cast<const Element*>(task_.values) + slot * width_;
  }

  bool blocks_hold_runs() const {
    return task_.block_size % kRunSlots == 0 && task_.positions == nullptr;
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
    for (int row = 0; row < rows_; ++row) {
      const float* query = task_.queries + row / task_.heads * task_.query_stride +
                           row % task_.heads * task_.head_size;
      for (int i = 0; i < width_; i += kLanes) {
        store(queries_ + row * width_ + i, load_floats(query + i) * task_.scale);
        store(outputs_ + row * width_ + i, Floats{});
      }
      // A sink is a first score whose value is zero.
      peaks_[row] = task_.sinks != nullptr ? task_.sinks[row % task_.heads] : -kInfinity;
      totals_[row] = task_.sinks != nullptr ? 1 : 0;
    }
  }

  void finish_rows() {
    for (int row = 0; row < rows_; ++row) {
      float* output = outputs_ + row * width_;
      scale(output, 1 / totals_[row]);
      std::memcpy(task_.outputs + row / task_.heads * task_.output_stride +
                      row % task_.heads * task_.head_size,
                  output, sizeof(float) * task_.head_size);
    }
  }

  void scale(float* output, float factor) const {
    for (int i = 0; i < width_; i += kLanes) store(output + i, load_floats(output + i) * factor);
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

  /// A token before the origin sees itself alone.
  int window_at(int position) const {
    const int since_origin = position < task_.origin ? 1 : position + 1 - task_.origin;
    return since_origin < task_.sliding_window ? since_origin : task_.sliding_window;
  }

  /// Turns a row's scores for the first `visible` slots into weights, and rescales what it has
  /// gathered so far to match.
  void to_weights(int row, int visible, int window) {
    constexpr int kVectors = kTileSlots / kLanes;
    float* scores = scores_ + row * kTileSlots;
    Floats masked[kVectors];
    Floats peaks = splat(peaks_[row]);
    CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Ints age = visible - 1 - v * kLanes - lane_numbers();
      Floats score = load_floats(scores + v * kLanes);
      if (task_.softcap != 0) score = soft_capped(score, task_.softcap);
      if (task_.slopes != nullptr) score -= task_.slopes[row % task_.heads] * to_floats(age);
      masked[v] = as<Bits>(age) < static_cast<std::uint32_t>(window) ? score : splat(-kInfinity);
      peaks = larger(peaks, masked[v]);
    }
    if (visible - window >= kTileSlots) {
      std::memset(scores, 0, sizeof(float) * kTileSlots);
      return;
    }
    const float peak = largest_lane(peaks);
    if (peak != peaks_[row]) {
      const float decay = exponential(splat(peaks_[row] - peak))[0];
      scale(outputs_ + row * width_, decay);
      totals_[row] *= decay;
      peaks_[row] = peak;
    }
    Floats total = {};
    CHASKI_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Floats weights = exponential(masked[v] - peak);
      store(scores + v * kLanes, weights);
      total += weights;
    }
    totals_[row] += sum_of_lanes(total);
  }

  const AttentionTask task_;
  const int rows_;
  const int width_;
  const int end_;
  float* const tile_;
  float* const queries_;
  float* const outputs_;
  float* const scores_;
  float* const peaks_;
  float* const totals_;
};

inline void attend(const AttentionTask& task) {
  with_cache_type(task.cache_type,
                  [&]<typename Element>(Element) { Attention<Element>(task).run(); });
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
