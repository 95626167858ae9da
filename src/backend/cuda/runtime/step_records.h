#pragma once

#include <span>
#include <vector>

#include "backend/cuda/attention/split_kv.h"
#include "backend/cuda/matmul/matmul_args.h"
#include "backend/device.h"

namespace chaski::backend::cuda {

/// Steps are padded to few sizes, so that graphs and tuned matmuls serve again.
int bucket_of(int rows);

/// Each adapter may leave one tile partly empty.
constexpr int max_adapter_tiles(int rows, int adapters) {
  return std::min(rows, rows / AdapterTile::kRows + adapters);
}

/// A Step as the kernels read it, in one block of bytes.
struct StepRecords {
  /// The items for the layers that have one kind of heads.
  struct Attention {
    int decode_items, prefill_items;
    bool has_splits;
    std::size_t decode, prefill;  ///< offsets

    bool operator==(const Attention&) const = default;
  };

  /// Chunks that use no state which another of them writes. An empty one only fills the grid.
  struct Wave {
    int count;
    std::size_t chunks;  ///< their offset

    bool operator==(const Wave&) const = default;
  };

  StepRecords(const Step& step, int vocabulary, std::span<const SplitKvPlanner> planners,
              const StepLimits& limits);

  /// The step only decodes, or verifies drafts. All the counts and offsets below then follow from
  /// `rows` and `has_adapters`, so one graph serves every such step.
  bool is_regular;
  int rows, outputs;  ///< padded
  bool has_adapters;
  std::vector<Attention> attention;  ///< by planner
  std::vector<Wave> waves;           ///< empty in a model with no state
  int tops = 0;                      ///< how many likeliest tokens the outputs ask for together

  // Offsets in `bytes`.
  std::size_t tokens, positions, output_rows, tasks;
  std::size_t counts;  ///< of the rows and then of the outputs, without their padding
  std::size_t slots;   ///< [cache group][row]
  std::size_t row_adapters, output_adapters;  ///< `max_adapter_tiles` of each
  std::size_t copies;
  /// The adjustments, snapshots, masks and block tables. Records count from here, each in its own
  /// elements.
  std::size_t tail;
  std::vector<std::byte> bytes;
};

}  // namespace chaski::backend::cuda
