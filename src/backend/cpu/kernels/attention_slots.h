#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace chaski::backend::cpu {
namespace {

/// Which slots of the cache the rows of a task see, and where those are. A row is one head of one
/// token. Both attention kernels build on this.
class AttentionSlots {
 protected:
  static constexpr int kTileVectors = kTileSlots / kLanes;

  /// One row's view of one tile.
  struct Sight {
    int visible;  ///< slots from the tile's first up to the row's own, which may be past the tile
    int window;

    bool sees_none() const { return visible - window >= kTileSlots; }
    bool sees_all() const { return visible >= kTileSlots && visible <= window; }
    /// How many positions before the row's own each slot of a vector is.
    CHASKI_INLINE Ints ages(int vector) const {
      return visible - 1 - vector * kLanes - lane_numbers();
    }
    CHASKI_INLINE Floats masked(int vector, Floats seen, float hidden) const {
      return as<Bits>(ages(vector)) < static_cast<std::uint32_t>(window) ? seen : splat(hidden);
    }
  };

  explicit AttentionSlots(const AttentionTask& task)
      : task_(task),
        rows_(task.tokens * task.heads),
        width_(padded_head_size(task.head_size)),
        end_(smaller(task.first_position + task.tokens, (task.segment + 1) * kSegmentSlots)) {}

  /// Calls `visit(first, slots, first_token)` for each tile of the segment that some row sees.
  /// Tokens before `first_token` come before the tile.
  CHASKI_INLINE void for_each_tile_of_slots(const auto& visit) const {
    const int oldest =
        larger(task_.first_position + 1 - task_.sliding_window, task_.segment * kSegmentSlots);
    for (int first = oldest / kTileSlots * kTileSlots; first < end_; first += kTileSlots)
      visit(first, smaller(end_ - first, kTileSlots), larger(first - task_.first_position, 0));
  }

  /// A token before the origin sees itself alone.
  Sight sight_of(int token, int first) const {
    const int position = task_.first_position + token;
    const int since_origin = position < task_.origin ? 1 : position + 1 - task_.origin;
    return {position + 1 - first, smaller(since_origin, task_.sliding_window)};
  }

  /// Any block can stand for one that the window hides: its keys are masked, and values are finite.
  std::size_t slot_of(int position) const {
    if (task_.positions != nullptr) position = task_.positions[position];
    const int entry = task_.blocks[position / task_.block_size * task_.block_stride];
    const std::size_t block = entry < 0 ? 0 : entry;
    return block * task_.block_size + position % task_.block_size;
  }

  bool blocks_hold_runs() const {
    return task_.block_size % kRunSlots == 0 && task_.positions == nullptr;
  }

  const float* query_of(int token, int head) const {
    return task_.queries + token * task_.query_stride + head * task_.head_size;
  }

  float* output_of(int row) const { return task_.sums.outputs + row * width_; }

  void scale(float* values, float factor) const {
    for (int i = 0; i < width_; i += kLanes) store(values + i, load_floats(values + i) * factor);
  }

  void clear_sums() const {
    std::memset(task_.sums.outputs, 0, sizeof(float) * rows_ * width_);
    for (int row = 0; row < rows_; ++row) {
      task_.sums.peaks[row] = -kInfinity;
      task_.sums.totals[row] = 0;
    }
  }

  const AttentionTask task_;
  const int rows_;
  const int width_;
  const int end_;  ///< of the positions that the rows see in this segment
};

}  // namespace
}  // namespace chaski::backend::cpu
