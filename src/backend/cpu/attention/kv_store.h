#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/kernels.h"
#include "base/system/pages.h"
#include "ops/cache_layout.h"

namespace chaski::backend::cpu {

/// One store of the KV cache: keys and values by head and slot, in the runs of layout.h. A slot
/// takes memory only once it is written.
class KvStore {
 public:
  KvStore(ops::KvShape shape, ops::CacheType type, std::size_t slots);

  static std::size_t bytes_per_slot(ops::KvShape shape, ops::CacheType type) {
    return std::size_t{2} * shape.heads * cache_bytes(type, padded_head_size(shape.head_size)) +
           shape.index_bytes(type);
  }

  /// Fills in where one head's keys and values are.
  void locate(int head, AttentionTask& task) const;

  /// `key` and `value` are read up to the padded head size.
  void write(const Kernels& kernels, int head, std::size_t slot, const float* key,
             const float* value, const ops::CacheScales& fixed);

  /// The index key of the run that ends in this slot. Slots come in blocks of whole runs.
  std::byte* index_key(std::size_t slot) const {
    return index_pages_.data() + slot / index_run_ * index_run_ * index_bytes_;
  }
  FloatType index_type() const { return ops::index_type(type_); }

  /// Of whole blocks.
  void copy(std::size_t from, std::size_t to, int count);

 private:
  /// The elements of each slot, and then any scales.
  std::byte* plane(int head, int which) const {
    return pages_.data() + (head * 2 + which) * plane_bytes_;
  }
  float* scales_of(std::byte* plane) const {
    return reinterpret_cast<float*>(plane + plane_bytes_) - slots_;
  }

  ops::CacheType type_;
  int heads_;
  int head_size_;
  std::size_t slots_;
  std::size_t plane_bytes_;
  Pages pages_;
  int index_run_;
  std::size_t index_bytes_;  ///< for each slot
  Pages index_pages_;
};

}  // namespace chaski::backend::cpu
