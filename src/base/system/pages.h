#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace chaski {

/// Zeroed, page-aligned memory that costs nothing until it is touched.
class Pages {
 public:
  enum class Size {
    Small,      ///< for memory that is touched sparsely
    Huge,       ///< for memory that is streamed, where the kernel offers huge pages
    Unwritten,  ///< for zeros that are only read, which count against no limit on data
  };

  Pages() = default;
  Pages(std::size_t bytes, Size size);
  ~Pages();
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(start_, other.start_);
    return *this;
  }

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(start_);
  }

 private:
  std::span<std::byte> mapping_;
  void* start_ = nullptr;
};

/// Keeps the pages that the process has mapped out of swap, once they are used.
void lock_pages();

}  // namespace chaski
