#include "backend/cpu/attention/kv_store.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backend/cache_rounder.h"
#include "base/units.h"

namespace chaski::backend::cpu {
namespace {

using Head = std::array<float, ops::kMaxHeadSize>;

constexpr Head kZeros{};
constexpr Head kWithNan{std::numeric_limits<float>::quiet_NaN()};

std::uint32_t largest_magnitude(std::span<const float> values) {
  std::int32_t largest = 0;  // Signed, so that the loop vectorises on any x86.
  for (const float value : values)
    largest = std::max(largest, static_cast<std::int32_t>(CacheRounder::magnitude_of(value)));
  return largest;
}

/// Returns the scale.
template <typename Element>
float round_to_bytes(std::span<const float> values, float fixed, Element* rounded) {
  const std::uint32_t largest = largest_magnitude(values);
  const CacheRounder rounder(
      std::is_integral_v<Element> ? ops::CacheType::Int8 : ops::CacheType::Fp8, largest, fixed);
  for (const float value : values) *rounded++ = std::bit_cast<Element>(rounder.code_of(value));
  return rounder.scale();
}

/// Where the elements of one slot are in the planes of layout.h.
template <typename Element>
struct Place {
  static constexpr int kTogether = std::is_same_v<Element, std::int16_t> ? 2 : 1;

  Place(std::byte* keys, std::byte* values, std::size_t slot, int width)
      : first_key(reinterpret_cast<Element*>(keys) + slot / kRunSlots * kRunSlots * width +
                  slot % kRunSlots * kTogether),
        first_value(reinterpret_cast<Element*>(values) + slot / kTogether * kTogether * width +
                    slot % kTogether) {}

  /// The first of `kTogether` neighbours, for an `i` that is a multiple of that.
  Element* key(int i) const { return first_key + i * kRunSlots; }
  Element& value(int i) const { return first_value[i * kTogether]; }

  Element* first_key;
  Element* first_value;
};

}  // namespace

KvStore::KvStore(ops::KvShape shape, ops::CacheType type, std::size_t slots)
    : type_(type),
      heads_(shape.heads),
      head_size_(shape.head_size),
      slots_(round_up<std::size_t>(slots, kRunSlots)),
      plane_bytes_(slots_ * cache_bytes(type, padded_head_size(head_size_))),
      pages_(plane_bytes_ * 2 * heads_, Pages::Size::Small),
      index_run_(shape.index.run),
      index_bytes_(shape.index_bytes(type)),
      index_pages_(slots_ * index_bytes_, Pages::Size::Small) {}

void KvStore::locate(int head, AttentionTask& task) const {
  task.cache_type = type_;
  task.keys = plane(head, 0);
  task.values = plane(head, 1);
  task.key_scales = scales_of(plane(head, 0));
  task.value_scales = scales_of(plane(head, 1));
}

void KvStore::write(const Kernels& kernels, int head, std::size_t slot, const float* key,
                    const float* value, const ops::CacheScales& fixed) {
  if (std::max(largest_magnitude({key, key + head_size_}),
               largest_magnitude({value, value + head_size_})) >=
      CacheRounder::magnitude_of(cache_overflow(type_))) {
    key = kWithNan.data();
    value = kZeros.data();
  }
  const int width = padded_head_size(head_size_);
  std::byte* keys = plane(head, 0);
  std::byte* values = plane(head, 1);
  with_cache_type(type_, [&]<typename Element>(Element) {
    std::array<Element, ops::kMaxHeadSize> rounded_key, rounded_value;
    if constexpr (std::is_same_v<Element, std::int16_t>) {
      scales_of(keys)[slot] = kernels.round_to_int16(key, head_size_, true, rounded_key.data());
      scales_of(values)[slot] =
          kernels.round_to_int16(value, head_size_, false, rounded_value.data());
    } else if constexpr (sizeof(Element) == 1) {
      scales_of(keys)[slot] =
          round_to_bytes({key, key + head_size_}, fixed.key, rounded_key.data());
      scales_of(values)[slot] =
          round_to_bytes({value, value + head_size_}, fixed.value, rounded_value.data());
    } else {
      const auto type = static_cast<FloatType>(type_);
      kernels.round_floats(key, width, type, reinterpret_cast<std::byte*>(rounded_key.data()));
      kernels.round_floats(value, width, type, reinterpret_cast<std::byte*>(rounded_value.data()));
    }
    const Place<Element> place(keys, values, slot, width);
    const int size = head_size_;
    for (int i = 0; i < size; i += place.kTogether)
      std::copy_n(&rounded_key[i], place.kTogether, place.key(i));
    for (int i = 0; i < size; ++i) place.value(i) = rounded_value[i];
  });
}

void KvStore::copy(std::size_t from, std::size_t to, int count) {
  if (index_bytes_ > 0) std::copy_n(index_key(from), count * index_bytes_, index_key(to));
  const int size = head_size_, width = padded_head_size(size);
  with_cache_type(type_, [&]<typename Element>(Element) {
    for (int head = 0; head < heads_; ++head) {
      for (int slot = 0; slot < count; ++slot) {
        const Place<Element> source(plane(head, 0), plane(head, 1), from + slot, width);
        const Place<Element> target(plane(head, 0), plane(head, 1), to + slot, width);
        for (int i = 0; i < size; i += source.kTogether)
          std::copy_n(source.key(i), source.kTogether, target.key(i));
        for (int i = 0; i < size; ++i) target.value(i) = source.value(i);
      }
      for (int which = 0; which < 2 && has_scales(type_); ++which) {
        float* scales = scales_of(plane(head, which));
        std::copy_n(scales + from, count, scales + to);
      }
    }
  });
}

}  // namespace chaski::backend::cpu
