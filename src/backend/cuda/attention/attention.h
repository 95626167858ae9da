#pragma once

#include "backend/cuda/runtime/launcher.h"
#include "backend/cuda/runtime/transfers.h"

namespace chaski::backend::cuda {

/// The KV cache, and the operations that write and read it.
class PagedAttention {
 public:
  struct Cache {
    ops::CacheType type;
    int blocks;
    std::vector<ops::CacheScales> fixed_scales;  ///< empty, or one for each layer
  };

  /// `spec` must outlive this.
  PagedAttention(Gpu& gpu, const model::ModelSpec& spec, std::span<const float> frequencies,
                 FloatType type, const StepLimits& limits, Cache cache);

  static std::uint64_t bytes_per_token(const model::ModelSpec& spec, ops::CacheType type);
  /// Apart from the cache.
  static std::uint64_t bytes_for(const Card& card, const model::ModelSpec& spec,
                                 ops::CacheType type, int max_rows);

  const SplitKvPlanner& planner() const { return planner_; }

  /// Both must last until the step ends.
  void begin(const StepRecords& records, const Transfers& transfers);
  /// The step's first operation, which no graph holds.
  CopyBlocks block_copies(int count) const;
  void rope_and_cache(Launcher& launcher, int layer, const Rows& qkv) const;
  /// Takes the queries that `rope_and_cache` left.
  void attend(Launcher& launcher, int layer, const Rows& out, const Fp8Rows& rounded) const;

 private:
  LayerCache cache_of(int layer) const;

  const model::ModelSpec& spec_;
  Heads heads_;
  int block_size_;
  LayerCache shape_;  ///< with no memory
  std::vector<ops::CacheScales> fixed_scales_;
  int pairs_;
  SplitKvPlanner planner_;
  DeviceFloats frequencies_, slopes_;
  DeviceRows queries_;
  Memory partials_, cache_;
  const StepRecords* records_ = nullptr;
  const Transfers* transfers_ = nullptr;
};

}  // namespace chaski::backend::cuda
