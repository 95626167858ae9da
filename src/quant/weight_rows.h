#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "quant/format.h"

namespace chaski::quant {

/// A matrix in one encoding, read a row at a time from wherever it is kept. A row makes one output.
/// It holds no weights itself, and threads may share it.
class WeightRows {
 public:
  struct Shape {
    int rows;
    int columns;
    Encoding encoding;
    std::string format;  ///< for people
  };

  explicit WeightRows(Shape shape) : shape_(std::move(shape)) {}
  virtual ~WeightRows() = default;

  const Shape& shape() const { return shape_; }
  int rows() const { return shape_.rows; }
  int columns() const { return shape_.columns; }
  const Encoding& encoding() const { return shape_.encoding; }

  /// For a TileFormat. What lies past the row's end is left as it was.
  virtual void read_tile(int row, int index, Tile& tile) const = 0;

  /// For a FloatType: the whole row, in that type.
  virtual void read_floats(int row, std::byte* values) const = 0;

  /// Says that these rows will not be read again soon.
  virtual void release(int /*first*/, int /*count*/) const {}

 private:
  Shape shape_;
};

using Rows = std::shared_ptr<const WeightRows>;

/// One row of any encoding, as float.
void dequantize_row(const WeightRows& source, int row, std::span<float> weights);

/// The float matrix `source`, rounded to `type`.
Rows converted(Rows source, FloatType type);

/// Reorders each head's rows so that RoPE turns (j, j + d/2) where it turned (2j, 2j + 1).
Rows pairs_to_halves(Rows source, int head_size, int rotated);

/// The row of the source that `pairs_to_halves` puts at `row`.
int paired_row(int row, int head_size, int rotated);

/// Weights with a deviation near 0.02, which depend only on `key`.
Rows random_rows(int rows, int columns, const Format& format, std::uint64_t key);

}  // namespace chaski::quant
