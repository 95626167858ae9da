#include "backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/units.h"
#include "quant/rounding.h"

namespace chaski::backend::cpu {
namespace {

/// Returns the scale, which is `fixed` unless that is 0. It is NaN if any value is.
template <typename Element>
float round_to_bytes(std::span<const float> values, float fixed, Element* rounded) {
  constexpr bool kIsInteger = std::is_integral_v<Element>;
  std::uint32_t peak_bits = 0;
  for (const float value : values)
    peak_bits = std::max(peak_bits, std::bit_cast<std::uint32_t>(std::abs(value)));
  const auto peak = std::bit_cast<float>(peak_bits);
  const float scale =
      fixed > 0 && !std::isnan(peak) ? fixed : peak / (kIsInteger ? 127 : Float8::kLargest);
  const float inverse = scale > 1e-30F ? 1 / scale : 0;
  for (const float value : values) {
    if constexpr (kIsInteger) {
      *rounded++ = static_cast<Element>(quant::nearest_int(value * inverse, -127, 127));
    } else {
      *rounded++ = from_float<Element>(value * inverse);
    }
  }
  return scale;
}

}  // namespace

KvCache::KvCache(const model::ModelSpec& spec, model::CacheType type, std::size_t slots,
                 std::vector<model::CacheScales> fixed_scales)
    : type_(type),
      heads_(spec.kv_heads),
      head_size_(spec.head_size),
      slots_(round_up<std::size_t>(slots, kRunSlots)),
      plane_bytes_(slots_ * cache_bytes(type, padded_head_size(head_size_))),
      fixed_scales_(std::move(fixed_scales)),
      pages_(plane_bytes_ * 2 * heads_ * spec.layers, Pages::Size::Small) {
  fixed_scales_.resize(spec.layers);
}

void KvCache::locate(int layer, int head, AttentionTask& task) const {
  task.cache_type = type_;
  task.keys = plane(layer, head, 0);
  task.values = plane(layer, head, 1);
  task.key_scales = scales_of(plane(layer, head, 0));
  task.value_scales = scales_of(plane(layer, head, 1));
}

void KvCache::write(const Kernels& kernels, int layer, int head, std::size_t slot, const float* key,
                    const float* value) {
  const int width = padded_head_size(head_size_);
  std::byte* keys = plane(layer, head, 0);
  std::byte* values = plane(layer, head, 1);
  with_cache_type(type_, [&]<typename Element>(Element) {
    std::array<Element, model::kMaxHeadSize> rounded_key;
    Element* rounded_value = reinterpret_cast<Element*>(values) + slot * width;
    if constexpr (sizeof(Element) == 1) {
      const model::CacheScales& fixed = fixed_scales_[layer];
      scales_of(keys)[slot] =
          round_to_bytes({key, key + head_size_}, fixed.key, rounded_key.data());
      scales_of(values)[slot] =
          round_to_bytes({value, value + head_size_}, fixed.value, rounded_value);
    } else {
      const auto type = static_cast<FloatType>(type_);
      kernels.round_floats(key, width, type, reinterpret_cast<std::byte*>(rounded_key.data()));
      kernels.round_floats(value, width, type, reinterpret_cast<std::byte*>(rounded_value));
    }
    Element* run = reinterpret_cast<Element*>(keys) + slot / kRunSlots * kRunSlots * width;
    for (int i = 0; i < head_size_; ++i) run[i * kRunSlots + slot % kRunSlots] = rounded_key[i];
  });
}

}  // namespace chaski::backend::cpu
