#pragma once

#include <cstring>
#include <ranges>
#include <type_traits>

#include <boost/pfr/core.hpp>

#include "base/error.h"
#include "parallel/world.h"

// Plain values, strings, vectors, optionals and aggregates of them as bytes, for a process of the
// same build.
namespace chaski::parallel {

/// Calls `move(address, bytes)` for each piece of `value`. If `value` is not const, `move` fills
/// them.
template <typename T>
void for_each_piece(T& value, const auto& move) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    move(&value, sizeof value);
  } else if constexpr (std::ranges::contiguous_range<T>) {
    std::size_t size = value.size();
    move(&size, sizeof size);
    if constexpr (!std::is_const_v<T>) value.resize(size);
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      if (size > 0) move(value.data(), size * sizeof value[0]);
    } else {
      for (auto& element : value) for_each_piece(element, move);
    }
  } else if constexpr (requires { value.has_value(); }) {
    bool has_value = value.has_value();
    move(&has_value, sizeof has_value);
    if (!has_value) return;
    if constexpr (!std::is_const_v<T>) value.emplace();
    for_each_piece(*value, move);
  } else {
    boost::pfr::for_each_field(value, [&](auto& field) { for_each_piece(field, move); });
  }
}

Bytes pack(const auto&... values) {
  Bytes bytes;
  const auto append = [&](const void* piece, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(piece);
    bytes.insert(bytes.end(), first, first + size);
  };
  (for_each_piece(values, append), ...);
  return bytes;
}

class Unpacker {
 public:
  explicit Unpacker(Bytes bytes) : bytes_(std::move(bytes)) {}

  template <typename T>
  T next() {
    T value{};
    for_each_piece(value, [&](void* piece, std::size_t size) {
      if (size > bytes_.size() - used_) fail("every rank must run the same build of chaski");
      std::memcpy(piece, &bytes_[used_], size);
      used_ += size;
    });
    return value;
  }

 private:
  Bytes bytes_;
  std::size_t used_ = 0;
};

}  // namespace chaski::parallel
