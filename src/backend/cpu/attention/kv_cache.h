#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/kernels.h"
#include "base/system/pages.h"
#include "model/spec.h"
#include "model/weights.h"

namespace chaski::backend::cpu {

/// Keys and values by layer, head and slot, in the runs of layout.h. A slot takes memory only once
/// it is written.
class KvCache {
 public:
  /// Without `fixed_scales`, an 8-bit cache finds a scale for each key and value that it is given.
  KvCache(const model::ModelSpec& spec, ops::CacheType type, std::size_t slots,
          std::vector<ops::CacheScales> fixed_scales = {});

  static std::size_t bytes_per_slot(const model::ModelSpec& spec, ops::CacheType type) {
    return std::size_t{2} * spec.layers * spec.kv_heads *
           cache_bytes(type, padded_head_size(spec.head_size));
  }

  /// Fills in where one head's keys and values are.
  void locate(int layer, int head, AttentionTask& task) const;

  /// `key` and `value` are read up to the padded head size.
  void write(const Kernels& kernels, int layer, int head, std::size_t slot, const float* key,
             const float* value);

  /// Copies `count` slots of one layer.
  void copy(int layer, std::size_t from, std::size_t to, int count);

 private:
  /// The elements of each slot, and then any scales.
  std::byte* plane(int layer, int head, int which) const {
    return pages_.data() + ((std::size_t{1} * layer * heads_ + head) * 2 + which) * plane_bytes_;
  }
  float* scales_of(std::byte* plane) const {
    return reinterpret_cast<float*>(plane + plane_bytes_) - slots_;
  }

  ops::CacheType type_;
  int heads_;
  int head_size_;
  std::size_t slots_;
  std::size_t plane_bytes_;
  std::vector<ops::CacheScales> fixed_scales_;
  Pages pages_;
};

}  // namespace chaski::backend::cpu
