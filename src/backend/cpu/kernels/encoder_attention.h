#pragma once

#include "backend/cpu/kernels/strided_matmul.h"
#include "backend/cpu/kernels/transpose.h"

// An encoder's attention in float32, with an online softmax over tiles of keys.
namespace chaski::backend::cpu {
namespace {

class EncoderAttention {
 public:
  explicit EncoderAttention(const EncoderAttentionTask& task)
      : task_(task),
        width_(padded_head_size(task.head_size)),
        keys_(task.scratch),
        values_(keys_ + width_ * kStride),
        scores_(values_ + width_ * kStride),
        sums_(scores_ + Task::kQueriesTogether * kStride),
        peaks_(sums_ + Task::kMaxQueries * width_),
        totals_(peaks_ + Task::kMaxQueries) {}

  void run() {
    for (int first = 0; first < task_.key_count; first += Task::kTileKeys) {
      const int keys = smaller(Task::kTileKeys, task_.key_count - first);
      const int padded = tiles_for(keys, kTileColumns) * kTileColumns;
      read_tile(first, keys, padded);
      for (int top = 0; top < task_.query_count; top += Task::kQueriesTogether) {
        const int rows = smaller(Task::kQueriesTogether, task_.query_count - top);
        multiply_strided({task_.queries + top * task_.stride, task_.stride, 1, keys_, kStride,
                          scores_, kStride, rows, task_.head_size, padded, false});
        to_weights(top, rows, keys, first > 0);
        multiply_strided({scores_, kStride, 1, values_, std::size_t{1} * width_,
                          sums_ + top * width_, std::size_t{1} * width_, rows, keys, width_,
                          first > 0});
      }
    }
    for (int query = 0; query < task_.query_count; ++query) {
      const float factor = 1 / totals_[query];
      for (int i = 0; i < task_.head_size; i += kLanes) {
        store_first(task_.out + query * task_.out_stride + i,
                    load_floats(sums_ + query * width_ + i) * factor, task_.head_size - i);
      }
    }
  }

 private:
  using Task = EncoderAttentionTask;

  static constexpr int kStride = Task::kTileStride;

  /// The keys go to [dimension][key], followed by zeros, and the values to [key][dimension].
  void read_tile(int first, int keys, int padded) {
    for (int i = 0; i < task_.head_size; ++i) {
      for (int key = padded - kTileColumns; key < padded; key += kLanes)
        store(keys_ + i * kStride + key, Floats{});
    }
    transpose(task_.keys + first * task_.stride, task_.stride, keys, task_.head_size, keys_,
              kStride);
    for (int key = 0; key < keys; ++key) {
      const float* value = task_.values + (first + key) * task_.stride;
      for (int i = 0; i < width_; i += kLanes)
        store(values_ + key * width_ + i, load_floats(value + i));
    }
  }

  /// Turns the scores of some queries into weights. If they `continue_sums`, what the queries have
  /// gathered so far is rescaled to match.
  void to_weights(int top, int rows, int keys, bool continue_sums) {
    const int last = (keys - 1) / kLanes * kLanes;
    float tile_peaks[Task::kQueriesTogether];
    for (int row = 0; row < rows; ++row) {
      float* scores = scores_ + row * kStride;
      Floats peaks = lane_numbers() < keys - last ? load_floats(scores + last) : splat(-kInfinity);
      store(scores + last, peaks);
      for (int key = 0; key < last; key += kLanes) peaks = larger(peaks, load_floats(scores + key));
      tile_peaks[row] = largest_lane(peaks);
    }
    for (int row = 0, query = top; row < rows; ++row, ++query) {
      float* scores = scores_ + row * kStride;
      const float peak = continue_sums ? larger(tile_peaks[row], peaks_[query]) : tile_peaks[row];
      Floats total = {};
      for (int key = 0; key <= last; key += kLanes) {
        const Floats weights = exponential((load_floats(scores + key) - peak) * task_.scale);
        store(scores + key, weights);
        total += weights;
      }
      totals_[query] = sum_of_lanes(total) + (continue_sums ? rescale(query, peak) : 0);
      peaks_[query] = peak;
    }
  }

  /// Moves a query's sums to a new peak, and returns its total at that peak.
  float rescale(int query, float peak) {
    const Floats decay = exponential(splat((peaks_[query] - peak) * task_.scale));
    float* sums = sums_ + query * width_;
    for (int i = 0; i < width_; i += kLanes) store(sums + i, load_floats(sums + i) * decay);
    return totals_[query] * decay[0];
  }

  const Task task_;
  const int width_;
  float *const keys_, *const values_, *const scores_;
  float *const sums_, *const peaks_, *const totals_;
};

inline void attend_both_ways(const EncoderAttentionTask& task) {
  EncoderAttention(task).run();
}

}  // namespace
}  // namespace chaski::backend::cpu
