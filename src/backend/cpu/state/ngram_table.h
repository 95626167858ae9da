#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/state/chunk_order.h"
#include "backend/cpu/state/history.h"

namespace chaski::backend::cpu {

/// A table that is far larger than the rest of its model, so rows are read from its files as tokens
/// need them.
class CpuNgramTable final : public NgramTable {
 public:
  CpuNgramTable(ops::NgramTableWeights weights, const StepLimits& limits);

  /// `tokens` has the id of each row's token in its one column.
  void look_up(ThreadPool& pool, const ChunkOrder& chunks, const FloatRows& tokens, FloatRows& out);

 private:
  void hash(const CpuHistory::Rows& tokens, int row);
  void read_row(std::int64_t row, float* out) const;

  ops::NgramTableWeights weights_;
  std::vector<std::int64_t> shard_ends_;
  CpuHistory history_;
  std::vector<std::int64_t> rows_;  ///< of the table, as [row of the step][head]
  int reads_since_release_ = 0;
};

}  // namespace chaski::backend::cpu
