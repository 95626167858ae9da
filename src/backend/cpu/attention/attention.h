#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/attention/kv_store.h"
#include "backend/cpu/attention/softmax_rows.h"
#include "backend/cpu/float_rows.h"
#include "backend/cpu/state/chunk_order.h"
#include "backend/cpu/state/history.h"
#include "backend/device.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

struct RopeTables final : PositionTables {
  RopeTables(ops::Positions own, int max_rows)
      : positions(std::move(own)), rotations(max_rows, 2 * pairs()) {}

  int pairs() const { return static_cast<int>(positions.frequencies.size()); }
  /// Writes a position's cosines, then its sines.
  void make_rotation(int position, float* rotation) const;
  void rotate(const float* rotation, float* head) const;

  ops::Positions positions;
  /// Each row's cosines, then its sines. The first layer of a step that needs them makes them.
  mutable FloatRows rotations;
  mutable std::uint64_t step = 0;  ///< the number of the step that they are for
};

struct CpuIndexer final : Indexer {
  CpuIndexer(const ops::IndexShape& shape, const ops::NormWeights& key_norm, float epsilon,
             const StepLimits& limits);

  std::vector<float> key_norm;  ///< padded
  float epsilon;
  CpuHistory keys;  ///< as they are before they are pooled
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

  // Block-sparse attention; see Ops.
  void cache_index_keys(const AttentionParams& params, const RopeTables& rope,
                        const CacheView& cache, const ChunkOrder& chunks, CpuIndexer& indexer,
                        const FloatRows& index);
  /// Chooses the runs that each row sees in the next `attend`.
  void choose_runs(const AttentionParams& params, const RopeTables& rope, const CacheView& cache,
                   FloatRows& index);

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

    int first_row() const { return chunk->first_row + first; }
  };
  /// The arguments of `attend`. It has a task for each head of the cache and each query tile.
  struct Call {
    const AttentionParams& params;
    const RopeTables& rope;
    const CacheView& cache;
    FloatRows& qkv;
    FloatRows& out;
  };
  /// One segment of a task that threads share.
  struct Segment {
    int task;
    int number;
    std::size_t sums;  ///< where they start in `shared_sums_`
  };

  /// Unless the step has them already.
  void make_rotations(const RopeTables& rope);
  /// For one head of the cache, and the queries that share it.
  void rotate_and_cache_head(ops::Heads heads, const RopeTables& rope, const CacheView& cache,
                             int row, int head, float* qkv);
  void cut_into_tiles(const AttentionParams& params);
  /// Returns whether threads should share `segments_`, as whole tasks would leave some idle.
  bool cut_into_segments(const Call& call);
  void attend_by_segments(const Call& call);
  /// Without a segment and its memory.
  AttentionTask task_for(const Call& call, int index) const;
  void finish(const Call& call, int index, const SoftmaxRows& merged) const;
  /// The first position that has more runs before it than it may see.
  static int first_sparse_position(const AttentionParams& params);
  /// Limits a task of one token to the positions that its row has chosen.
  void keep_to_chosen(const AttentionParams& params, int row, int thread, AttentionTask& task);

  const Kernels& kernels_;
  ThreadPool& pool_;
  int block_size_;
  std::vector<KvStore> stores_;
  FloatRows scratch_;  ///< a row for each thread
  Pages shared_sums_;
  std::size_t shared_floats_ = 0;

  const Step* step_ = nullptr;
  std::uint64_t step_number_ = 0;
  std::vector<Row> rows_;
  std::vector<QueryTile> tiles_;
  std::vector<Segment> segments_;

  /// What one thread needs for block-sparse attention.
  struct SparseScratch {
    std::vector<const std::byte*> keys;
    std::vector<float> scores;
    std::vector<int> order, positions;
  };
  std::vector<SparseScratch> sparse_scratch_;
  std::vector<int> chosen_runs_;  ///< [row][place], rising
};

}  // namespace chaski::backend::cpu
