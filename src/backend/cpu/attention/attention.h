#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/attention/kv_store.h"
#include "backend/cpu/float_rows.h"
#include "backend/device.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

struct RopeTables final : PositionTables {
  RopeTables(ops::Positions own, int max_rows)
      : positions(std::move(own)), rotations(max_rows, 2 * pairs()) {}

  int pairs() const { return static_cast<int>(positions.frequencies.size()); }

  ops::Positions positions;
  /// Each row's cosines, then its sines. The first layer of a step that needs them makes them.
  mutable FloatRows rotations;
  mutable std::uint64_t step = 0;  ///< the number of the step that they are for
};

/// RoPE, the KV cache and attention for the rows of a step.
class PagedAttention {
 public:
  PagedAttention(const Kernels& kernels, ThreadPool& pool, const Workload& workload,
                 const StepLimits& limits, int cache_blocks);

  static std::size_t cache_bytes_per_token(const Workload& workload);
  /// Apart from the cache.
  static std::size_t bytes_for(int threads, const Workload& workload, int max_rows);

  /// Does the work that all layers share.
  void begin(const Step& step);
  void attend(const AttentionParams& params, const RopeTables& rope, const CacheView& cache,
              FloatRows& qkv, FloatRows& out);
  /// The first half of `attend`.
  void rotate_and_cache(ops::Heads heads, const RopeTables& rope, const CacheView& cache,
                        FloatRows& qkv);

 private:
  struct Row {
    const Step::Chunk* chunk;
    int position;
  };
  /// Some rows of a chunk, which share one reading of the cache.
  struct QueryTile {
    const Step::Chunk* chunk;
    int first;
    int tokens;
  };

  void make_rotations(const RopeTables& rope);
  void cut_into_tiles(int max_tokens);

  const Kernels& kernels_;
  ThreadPool& pool_;
  int block_size_;
  std::vector<KvStore> stores_;
  FloatRows scratch_;  ///< a row for each thread

  const Step* step_ = nullptr;
  std::uint64_t step_number_ = 0;
  std::vector<Row> rows_;
  std::vector<QueryTile> tiles_;
};

}  // namespace chaski::backend::cpu
