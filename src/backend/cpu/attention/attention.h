#pragma once

#include <vector>

#include "backend/cpu/attention/kv_cache.h"
#include "backend/cpu/float_rows.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// RoPE, the KV cache and attention for the rows of a step.
class PagedAttention {
 public:
  /// `spec` must outlive this.
  PagedAttention(const Kernels& kernels, ThreadPool& pool, const model::ModelSpec& spec,
                 std::vector<float> frequencies, KvCache cache, const StepLimits& limits);

  /// Without the cache.
  static std::size_t bytes_for(int threads, const model::ModelSpec& spec, int max_rows);

  /// Does the work that all layers share.
  void begin(const Step& step);
  void rope_and_cache(int layer, FloatRows& qkv);
  void attend(int layer, const FloatRows& qkv, FloatRows& out);

 private:
  /// Some rows of a chunk, which share one reading of the cache.
  struct QueryTile {
    const Step::Chunk* chunk;
    int first;
    int tokens;
  };

  const Kernels& kernels_;
  ThreadPool& pool_;
  const model::ModelSpec& spec_;
  std::vector<float> frequencies_;
  std::vector<float> slopes_;
  KvCache cache_;
  int block_size_;
  FloatRows turns_;  ///< each row's cosines, then its sines
  FloatRows scratch_;

  const Step* step_ = nullptr;
  std::vector<int> positions_;
  std::vector<std::size_t> slots_;
  std::vector<QueryTile> pieces_;
};

}  // namespace chaski::backend::cpu
