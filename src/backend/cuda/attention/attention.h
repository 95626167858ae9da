#pragma once

#include "backend/cuda/runtime/launcher.h"
#include "backend/cuda/runtime/transfers.h"

namespace chaski::backend::cuda {

struct DevicePositions final : PositionTables {
  DevicePositions(Gpu& gpu, const ops::Positions& positions)
      : frequencies(gpu, positions.frequencies),
        slopes(gpu, positions.slopes),
        pairs(static_cast<int>(positions.frequencies.size())),
        amplitude(positions.amplitude),
        query_scaling(positions.query_scaling) {}

  DeviceFloats frequencies, slopes;
  int pairs;
  float amplitude;
  ops::QueryScaling query_scaling;
};

/// The KV cache, and the kernels that write and read it. All layers have the same heads.
class PagedAttention {
 public:
  /// One layer's arguments.
  struct Layer {
    const AttentionParams& params;
    const DevicePositions& positions;
    const CacheView& cache;
  };

  PagedAttention(Gpu& gpu, const Workload& workload, const StepLimits& limits, int cache_blocks);

  static std::uint64_t cache_bytes_per_token(const Workload& workload);
  /// Apart from the cache.
  static std::uint64_t bytes_for(const Card& card, const Workload& workload, int max_rows);

  const SplitKvPlanner& planner() const { return planner_; }

  /// Both must last until the step ends.
  void begin(const StepRecords& records, const Transfers& transfers);
  /// The step's first kernel, which no graph holds.
  CopyBlocks block_copies(int count) const;
  void rope_and_cache(Launcher& launcher, const Layer& layer, const Rows& qkv) const;
  /// Takes the queries that `rope_and_cache` left.
  void attend(Launcher& launcher, const Layer& layer, const Rows& out,
              const Fp8Rows& rounded) const;

 private:
  KvStore store_of(const Layer& layer) const;

  int kv_heads_, stores_, groups_;
  int block_size_;
  KvStore shape_;  ///< with no memory
  SplitKvPlanner planner_;
  DeviceRows queries_;
  Memory partials_, cache_;
  const StepRecords* records_ = nullptr;
  const Transfers* transfers_ = nullptr;
};

}  // namespace chaski::backend::cuda
