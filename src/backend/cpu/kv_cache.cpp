#include "backend/cpu/kv_cache.h"

#include <array>

#include "base/units.h"

namespace chaski::backend::cpu {

KvCache::KvCache(const model::ModelSpec& spec, FloatType type, std::size_t slots)
    : type_(type),
      heads_(spec.kv_heads),
      head_size_(spec.head_size),
      plane_bytes_(round_up<std::size_t>(slots, kRunSlots) * padded_head_size(head_size_) *
                   size_of(type)),
      pages_(plane_bytes_ * 2 * heads_ * spec.layers, Pages::Size::Small) {}

void KvCache::write(const Kernels& kernels, int layer, int head, std::size_t slot, const float* key,
                    const float* value) {
  const int width = padded_head_size(head_size_);
  kernels.round_floats(value, width, type_, plane(layer, head, 1) + slot * width * size_of(type_));
  with_float_type(type_, [&]<typename Element>(Element) {
    std::array<Element, model::kMaxHeadSize> rounded;
    kernels.round_floats(key, width, type_, reinterpret_cast<std::byte*>(rounded.data()));
    Element* run =
        reinterpret_cast<Element*>(plane(layer, head, 0)) + slot / kRunSlots * kRunSlots * width;
    for (int i = 0; i < head_size_; ++i) run[i * kRunSlots + slot % kRunSlots] = rounded[i];
  });
}

}  // namespace chaski::backend::cpu
