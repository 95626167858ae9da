#pragma once

#include <map>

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

/// The KV cache, and the kernels that write and read it.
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

  /// One for each kind of heads that the layers have.
  std::span<const SplitKvPlanner> planners() const { return planners_; }

  /// Both must last until the step ends.
  void begin(const StepRecords& records, const Transfers& transfers);
  /// The step's first kernels, which no graph holds.
  std::vector<CopyBlocks> block_copies(int count) const;
  void rope_and_cache(Launcher& launcher, const Layer& layer, const Rows& qkv) const;
  /// Takes the queries that `rope_and_cache` left.
  void attend(Launcher& launcher, const Layer& layer, const Rows& out,
              const Fp8Rows& rounded) const;

 private:
  const float* sinks_of(const AttentionParams& params) const;

  int groups_;
  int block_size_;
  std::vector<ops::Heads> kinds_;
  std::vector<SplitKvPlanner> planners_;  ///< by kind
  std::vector<ops::KvShape> shapes_;      ///< by store
  std::vector<KvStore> stores_;
  std::map<std::vector<std::uint32_t>, DeviceFloats> sinks_;  ///< by their bits
  DeviceRows queries_;
  Memory partials_, cache_;
  const StepRecords* records_ = nullptr;
  const Transfers* transfers_ = nullptr;
};

}  // namespace chaski::backend::cuda
