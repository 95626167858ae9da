#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/system/pages.h"

namespace chaski::train {

/// A view of a matrix of floats. Memory from a RowPool goes back to it with its last view.
struct Rows {
  float* data = nullptr;
  std::size_t stride = 0;
  int rows = 0, columns = 0;
  std::shared_ptr<void> owner;

  float* operator[](int row) const { return data + row * stride; }
  std::span<float> row(int index) const { return {(*this)[index], (*this)[index] + columns}; }

  Rows some_rows(int first, int count) const {
    return {(*this)[first], stride, count, columns, owner};
  }
  Rows some_columns(int first, int count) const {
    return {data + first, stride, rows, count, owner};
  }
};

/// Reuses the memory of activations, so that a pass has no page faults. It must outlive its rows.
class RowPool {
 public:
  /// Kernels read and write up to a vector past the end of a row.
  static constexpr int kPadding = 16;

  explicit RowPool(Pages::Size kind) : kind_(kind) {}

  /// Their values are whatever was there. Only rows of one `capacity` and width share memory, so
  /// a pass of fewer tokens takes no new memory if its capacity is the same.
  Rows take(int rows, int columns, int capacity);

  /// All that it has ever needed at once.
  std::uint64_t bytes() const { return bytes_; }

 private:
  Pages::Size kind_;
  std::vector<Pages> pages_;
  std::map<std::size_t, std::vector<float*>> unused_;  ///< by size
  std::uint64_t bytes_ = 0;
};

}  // namespace chaski::train
