#pragma once

#include "backend/cuda/launcher.h"
#include "backend/cuda/transfers.h"

namespace chaski::backend::cuda {

/// The KV cache, and the operations that write and read it.
class PagedAttention {
 public:
  /// `spec` must outlive this.
  PagedAttention(Gpu& gpu, const model::ModelSpec& spec, std::span<const float> frequencies,
                 FloatType type, const StepLimits& limits, int cache_blocks);

  static std::uint64_t bytes_per_token(const model::ModelSpec& spec);
  /// Apart from the cache.
  static std::uint64_t bytes_for(const Card& card, const model::ModelSpec& spec, int most_rows);

  const PieceCutter& cutter() const { return cutter_; }

  /// Both must last until the step ends.
  void begin(const StepRecords& records, const Transfers& transfers);
  void rope_and_cache(Launcher& launcher, int layer, const Rows& qkv) const;
  /// Takes the queries that `rope_and_cache` left.
  void attend(Launcher& launcher, int layer, const Rows& out) const;

 private:
  LayerCache cache_of(int layer) const;

  const model::ModelSpec& spec_;
  Heads heads_;
  int block_size_;
  std::size_t slots_;
  int pairs_;
  PieceCutter cutter_;
  DeviceFloats frequencies_, slopes_;
  DeviceRows queries_;
  Memory partials_, cache_;
  const StepRecords* records_ = nullptr;
  const Transfers* transfers_ = nullptr;
};

}  // namespace chaski::backend::cuda
