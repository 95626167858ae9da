#pragma once

#include <vector>

#include "backend/cpu/float_rows.h"
#include "backend/cpu/kernels.h"
#include "backend/device.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// Attention that is not causal and keeps no cache. Each chunk of a step is a whole sequence.
class CachelessAttention {
 public:
  CachelessAttention(const Kernels& kernels, ThreadPool& pool, const Workload& workload);

  static std::size_t bytes_for(int threads, const Workload& workload);

  void attend(const AttentionParams& params, const Step& step, const FloatRows& qkv,
              FloatRows& out);

 private:
  /// Some rows of a chunk, as the queries of one task for each head.
  struct QueryTile {
    const Step::Chunk* chunk;
    int first_row, rows;
  };

  const Kernels& kernels_;
  ThreadPool& pool_;
  FloatRows scratch_;  ///< a row for each thread
  std::vector<QueryTile> tiles_;
};

}  // namespace chaski::backend::cpu
