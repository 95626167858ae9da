#pragma once

#include <algorithm>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <vector>

namespace chaski::grammar {

/// Numbers lists of values from 0, so that equal lists share a number. It lives in three flat
/// arrays, which are quick to free. A failed allocation leaves it as it was.
template <typename T>
class Interner {
 public:
  explicit Interner(std::pmr::memory_resource* memory)
      : values_(memory), ends_(memory), slots_(memory) {}

  int size() const { return static_cast<int>(ends_.size()); }

  /// Valid until the next `intern`.
  std::span<const T> operator[](int id) const {
    return {values_.data() + (id == 0 ? 0 : ends_[id - 1]), values_.data() + ends_[id]};
  }

  int intern(std::span<const T> list) {
    if (2 * ends_.size() >= slots_.size()) grow();
    int& slot = slot_of(list);
    if (slot != kFree) return slot;
    values_.insert(values_.end(), list.begin(), list.end());
    ends_.push_back(static_cast<std::uint32_t>(values_.size()));
    return slot = size() - 1;
  }

 private:
  static constexpr int kFree = -1;

  int& slot_of(std::span<const T> list) {
    std::uint64_t hash = list.size();
    for (const T value : list) hash = (hash ^ hash >> 29 ^ value) * 0x9E3779B97F4A7C15;
    for (hash >>= 32;; ++hash) {
      int& slot = slots_[hash & (slots_.size() - 1)];
      if (slot == kFree || std::ranges::equal((*this)[slot], list)) return slot;
    }
  }

  void grow() {
    const std::size_t slots = std::max<std::size_t>(16, 2 * slots_.size());
    ends_.reserve(slots / 2);
    slots_.assign(slots, kFree);
    for (int id = 0; id < size(); ++id) slot_of((*this)[id]) = id;
  }

  std::pmr::vector<T> values_;
  std::pmr::vector<std::uint32_t> ends_;
  std::pmr::vector<int> slots_;
};

}  // namespace chaski::grammar
