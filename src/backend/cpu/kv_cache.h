#pragma once

#include <cstddef>

#include "backend/cpu/kernels.h"
#include "base/pages.h"
#include "model/spec.h"

namespace chaski::backend::cpu {

/// Keys and values by layer, head and slot, in the runs of layout.h. A slot takes memory only once
/// it is written.
class KvCache {
 public:
  KvCache(const model::ModelSpec& spec, FloatType type, std::size_t slots);

  static std::size_t bytes_per_slot(const model::ModelSpec& spec, FloatType type) {
    return std::size_t{2} * spec.layers * spec.kv_heads * padded_head_size(spec.head_size) *
           size_of(type);
  }

  FloatType type() const { return type_; }
  const std::byte* keys(int layer, int head) const { return plane(layer, head, 0); }
  const std::byte* values(int layer, int head) const { return plane(layer, head, 1); }

  /// `key` and `value` are read up to the padded head size.
  void write(const Kernels& kernels, int layer, int head, std::size_t slot, const float* key,
             const float* value);

 private:
  std::byte* plane(int layer, int head, int which) const {
    return pages_.data() + ((std::size_t{1} * layer * heads_ + head) * 2 + which) * plane_bytes_;
  }

  FloatType type_;
  int heads_;
  int head_size_;
  std::size_t plane_bytes_;
  Pages pages_;
};

}  // namespace chaski::backend::cpu
