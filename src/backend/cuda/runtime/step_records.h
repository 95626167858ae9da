#pragma once

#include <vector>

#include "backend/cuda/attention/split_kv.h"

namespace chaski::backend::cuda {

/// Steps are padded to few sizes, so that graphs and tuned matmuls serve again.
int bucket_of(int rows);

/// A Step as the kernels read it, in one block of bytes.
struct StepRecords {
  StepRecords(const Step& step, int vocabulary, const SplitKvPlanner& planner, int block_size);

  /// Each row decodes a sequence of its own. All the counts and offsets below then follow from
  /// `rows` and `has_adapters`, so one graph serves every such step.
  bool is_regular;
  int rows, outputs;  ///< padded
  int decode_items, prefill_items;
  bool has_splits, has_adapters;
  int tops = 0;  ///< how many likeliest tokens the outputs ask for together

  // Offsets in `bytes`.
  std::size_t tokens, positions, output_rows, tasks, decode, prefill;
  std::size_t slots;  ///< [cache group][row]
  std::size_t row_adapters, output_adapters, copies;
  /// The adjustments, masks and block tables. Records count from here, each in its own elements.
  std::size_t tail;
  std::vector<std::byte> bytes;
};

}  // namespace chaski::backend::cuda
