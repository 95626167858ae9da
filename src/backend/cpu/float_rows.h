#pragma once

#include <cstddef>

#include "backend/cpu/layout.h"
#include "backend/ops.h"
#include "base/system/pages.h"
#include "base/units.h"

namespace chaski::backend::cpu {

/// Rows of floats, each followed by zeros up to a whole band and a little more.
class FloatRows final : public Buffer {
 public:
  FloatRows(int rows, int columns)
      : columns_(columns), pages_(bytes_for(rows, columns), Pages::Size::Huge) {}

  static std::size_t bytes_for(int rows, int columns) {
    return rows * stride_for(columns) * sizeof(float);
  }

  int columns() const { return columns_; }
  std::size_t stride() const { return stride_for(columns_); }
  float* row(int index) { return pages_.data<float>() + index * stride(); }
  const float* row(int index) const { return pages_.data<float>() + index * stride(); }

 private:
  // With a power of two for a stride, a column of rows would fall into one set of the cache.
  static std::size_t stride_for(int columns) { return round_up(columns, kBandRows) + 16; }

  int columns_;
  Pages pages_;
};

inline FloatRows& rows_of(View view) {
  return static_cast<FloatRows&>(*view.buffer);
}

}  // namespace chaski::backend::cpu
