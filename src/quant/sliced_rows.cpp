#include <algorithm>
#include <numeric>

#include "quant/weight_rows.h"

namespace chaski::quant {
namespace {

/// Moves the last of `one` to its start, and fills up from `next`. `shift` is in 256ths.
template <typename Array>
void splice(Array& one, const Array& next, int used, int shift) {
  const int moved = used * shift / kTileWidth;
  std::shift_left(one.begin(), one.begin() + used, moved);
  std::copy_n(next.begin(), moved, one.begin() + used - moved);
}

/// Columns that share a factor stay together, so a slice that starts among them also stores those
/// before it, as padding.
int leading_padding(const WeightRows& source, int first_column) {
  const auto* format = std::get_if<TileFormat>(&source.encoding());
  const bool has_one_scale = source.shape().input_scale.has_value();
  if (format == nullptr || has_one_scale) return 0;
  return first_column % (format->two_level ? kTileWidth : format->group);
}

WeightRows::Shape shape_of(const WeightRows& source, Range rows, Range columns) {
  WeightRows::Shape shape = source.shape();
  shape.rows = rows.count;
  shape.columns = columns.count;
  if (const int padding = leading_padding(source, columns.first); padding > 0) {
    std::vector<int> order = Range{0, columns.count}.members();
    order.insert(order.begin(), padding, kPadding);
    shape.order = std::make_shared<const std::vector<int>>(std::move(order));
  }
  return shape;
}

class SlicedRows final : public WeightRows {
 public:
  SlicedRows(Weights source, Range rows, Range columns)
      : WeightRows(shape_of(*source, rows, columns)),
        source_(std::move(source)),
        first_row_(rows.first),
        first_column_(columns.first - leading_padding(*source_, columns.first)) {
    const WeightRows* floats = source_->unrounded();
    if (floats == nullptr) return;
    const int group = std::get<TileFormat>(encoding()).group;
    const bool cuts_no_group = columns.first % group == 0 &&
                               (columns.end() % group == 0 || columns.end() == source_->columns());
    if (cuts_no_group)
      unrounded_ = std::make_shared<SlicedRows>(Weights(source_, floats), rows, columns);
  }

  void read_tile(int row, int index, Tile& tile) const override {
    const int source_index = first_column_ / kTileWidth + index;
    const int shift = first_column_ % kTileWidth;
    source_->read_tile(source_row(row), source_index, tile);
    if (shift == 0) return;
    Tile next{};
    if (shape().stored_columns() + shift > (index + 1) * kTileWidth)
      source_->read_tile(source_row(row), source_index + 1, next);
    const int groups = std::get<TileFormat>(encoding()).groups();
    splice(tile.codes, next.codes, kTileWidth, shift);
    for (const auto factors : {&Tile::scales, &Tile::offsets}) {
      splice((tile.*factors).coarse, (next.*factors).coarse, groups, shift);
      splice((tile.*factors).fine, (next.*factors).fine, groups, shift);
    }
  }

  void read_floats(int row, int first, int count, std::byte* values) const override {
    source_->read_floats(source_row(row), first_column_ + first, count, values);
  }

  std::optional<RandomOrigin> random_origin() const override {
    const std::optional<RandomOrigin> whole = source_->random_origin();
    if (!whole) return std::nullopt;
    return RandomOrigin{whole->key, whole->row + first_row_, whole->column + first_column_};
  }

  const WeightRows* unrounded() const override { return unrounded_.get(); }

  void release(int first, int count) const override {
    source_->release(source_row(first), source_row(first + count - 1) - source_row(first) + 1);
  }

 private:
  int source_row(int row) const { return std::min(first_row_ + row, source_->rows() - 1); }

  Weights source_;
  int first_row_;
  int first_column_;  ///< padding included
  Weights unrounded_;
};

}  // namespace

std::vector<int> Range::members() const {
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

Weights sliced_rows(const Weights& source, Range rows) {
  return std::make_shared<SlicedRows>(source, rows, Range{0, source->columns()});
}

Weights sliced_columns(const Weights& source, Range columns) {
  if (source->shape().order) return source->with_columns(columns.members());
  return std::make_shared<SlicedRows>(source, Range{0, source->rows()}, columns);
}

}  // namespace chaski::quant
