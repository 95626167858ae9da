#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "quant/format.h"
#include "quant/random_floats.h"

namespace chaski::quant {

/// For each stored column, the input that it multiplies, or kPadding.
using ColumnOrder = std::shared_ptr<const std::vector<int>>;
inline constexpr int kPadding = -1;

constexpr std::int64_t max_stored_columns(std::int64_t columns) {
  return 2 * columns + kTileWidth;
}

/// A matrix in one encoding, read a row at a time from wherever it is kept. A row makes one output.
/// It holds no weights itself, and threads may share it.
class WeightRows {
 public:
  struct Shape {
    int rows;
    int columns;
    Encoding encoding;
    std::string format;  ///< for people
    ColumnOrder order;   ///< null if tiles hold the columns as they come
    /// Set for FP8 with one scale in a row, if its inputs may be rounded to FP8 as well: with this
    /// scale or, for 0, with each token's own.
    std::optional<float> input_scale;

    int stored_columns() const { return order ? static_cast<int>(order->size()) : columns; }
  };

  explicit WeightRows(Shape shape) : shape_(std::move(shape)) {}
  virtual ~WeightRows() = default;

  const Shape& shape() const { return shape_; }
  int rows() const { return shape_.rows; }
  int columns() const { return shape_.columns; }
  const Encoding& encoding() const { return shape_.encoding; }
  bool is_float() const { return std::holds_alternative<FloatType>(encoding()); }

  /// For a TileFormat. What lies past the row's end is left as it was.
  virtual void read_tile(int row, int index, Tile& tile) const;

  /// For a FloatType: some of a row, in that type.
  virtual void read_floats(int row, int first, int count, std::byte* values) const;

  /// Set for random weights, which a device may draw by itself.
  virtual std::optional<RandomOrigin> random_origin() const { return std::nullopt; }

  /// For a matrix with an order: the one that has only these inputs, numbered as they are listed.
  virtual std::shared_ptr<const WeightRows> with_columns(const std::vector<int>& columns) const;

  /// The floats that these are rounded from as they are read, which a device may do by itself.
  virtual const WeightRows* unrounded() const { return nullptr; }

  /// Says that these rows will not be read again soon.
  virtual void release(int /*first*/, int /*count*/) const {}

 private:
  Shape shape_;
};

using Weights = std::shared_ptr<const WeightRows>;

/// One row of any encoding, as float.
void dequantize_row(const WeightRows& source, int row, std::span<float> weights);

/// Part of a row of floats, from the column `first` on.
void read_exact(const WeightRows& source, int row, int first, std::span<float> weights);

/// Floats that `compute(row, first, weights)` gives, rounded to `type`. `source`, if any, is
/// released with them.
using Compute = std::function<void(int row, int first, std::span<float> weights)>;
Weights computed_rows(int rows, int columns, FloatType type, Compute compute,
                      std::vector<Weights> sources = {});

/// A matrix of one row of float32.
Weights one_row(std::vector<float> values);

/// The float matrix `source`, rounded to `type`.
Weights converted(const Weights& source, FloatType type);

/// These rows of `source`, in this order.
Weights picked_rows(Weights source, std::vector<int> rows);

struct Range {
  int first, count;

  int end() const { return first + count; }
  std::vector<int> members() const;
};

/// Part of a matrix, with the same values. Rows past its end are padding, and hold anything finite.
Weights sliced_rows(const Weights& source, Range rows);
Weights sliced_columns(const Weights& source, Range columns);

/// Float matrices, one below the other or side by side.
Weights joined_rows(const std::vector<Weights>& parts, bool side_by_side);

/// The float matrix `source`, rounded to nearest in a flat format with no offsets.
Weights rounded_rows(Weights source, const TileFormat& format, std::string name);

/// Returns the scale.
float round_to_fp8(std::span<const float> weights, std::uint8_t* codes);

/// Weights with a deviation near 0.02, which depend only on `key`.
Weights random_rows(int rows, int columns, const Format& format, std::uint64_t key);

}  // namespace chaski::quant
