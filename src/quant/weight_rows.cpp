#include "quant/weight_rows.h"

#include <algorithm>

#include "base/error.h"
#include "quant/narrowing.h"

namespace chaski::quant {
namespace {

class ComputedRows final : public WeightRows {
 public:
  ComputedRows(Shape shape, Compute compute, std::vector<Weights> sources)
      : WeightRows(std::move(shape)), compute_(std::move(compute)), sources_(std::move(sources)) {}

  void read_floats(int row, int first, int count, std::byte* values) const override {
    std::vector<float> exact(count);
    compute_(row, first, exact);
    with_float_type(std::get<FloatType>(encoding()), [&]<typename T>(T) {
      for (int i = 0; i < count; ++i)
        store_unaligned(values + i * sizeof(T), narrow_weight<T>(exact[i]));
    });
  }

  void release(int /*first*/, int /*count*/) const override {
    for (const Weights& source : sources_) source->release(0, source->rows());
  }

 private:
  Compute compute_;
  std::vector<Weights> sources_;
};

class PickedRows final : public WeightRows {
 public:
  PickedRows(Shape shape, Weights source, std::vector<int> rows)
      : WeightRows(std::move(shape)), source_(std::move(source)), rows_(std::move(rows)) {}

  void read_tile(int row, int index, Tile& tile) const override {
    source_->read_tile(rows_[row], index, tile);
  }

  void read_floats(int row, int first, int count, std::byte* values) const override {
    source_->read_floats(rows_[row], first, count, values);
  }

  void release(int first, int count) const override {
    const auto [lowest, highest] = std::ranges::minmax(std::span(rows_).subspan(first, count));
    source_->release(lowest, highest - lowest + 1);
  }

 private:
  Weights source_;
  std::vector<int> rows_;
};

}  // namespace

void WeightRows::read_tile(int /*row*/, int /*index*/, Tile& /*tile*/) const {
  ensure(false, "only tiles are read as tiles");
}

void WeightRows::read_floats(int /*row*/, int /*first*/, int /*count*/,
                             std::byte* /*values*/) const {
  ensure(false, "only floats are read as floats");
}

Weights WeightRows::with_columns(const std::vector<int>& /*columns*/) const {
  ensure(false, "only grouped weights have an order");
  return nullptr;
}

void read_exact(const WeightRows& source, int row, int first, std::span<float> weights) {
  with_float_type(std::get<FloatType>(source.encoding()), [&]<typename T>(T) {
    std::vector<T> stored(weights.size());
    source.read_floats(row, first, std::ssize(weights),
                       reinterpret_cast<std::byte*>(stored.data()));
    std::ranges::transform(stored, weights.begin(), [](T value) { return to_float(value); });
  });
}

void dequantize_row(const WeightRows& source, int row, std::span<float> weights) {
  if (source.is_float()) return read_exact(source, row, 0, weights.first(source.columns()));
  const WeightRows::Shape& shape = source.shape();
  Tile tile{};
  std::array<float, kTileWidth> values;
  for (int first = 0; first < shape.stored_columns(); first += kTileWidth) {
    const int count = std::min(kTileWidth, shape.stored_columns() - first);
    source.read_tile(row, first / kTileWidth, tile);
    dequantize(std::get<TileFormat>(shape.encoding), tile, std::span(values).first(count));
    for (int i = 0; i < count; ++i) {
      const int column = shape.order ? (*shape.order)[first + i] : first + i;
      if (column != kPadding) weights[column] = values[i];
    }
  }
}

Weights computed_rows(int rows, int columns, FloatType type, Compute compute,
                      std::vector<Weights> sources) {
  return std::make_shared<ComputedRows>(
      WeightRows::Shape{rows, columns, type, std::string(format_of(type).name)}, std::move(compute),
      std::move(sources));
}

Weights one_row(std::vector<float> values) {
  const auto columns = static_cast<int>(values.size());
  return computed_rows(1, columns, FloatType::F32,
                       [values = std::move(values)](int /*row*/, int first, std::span<float> out) {
                         std::copy_n(&values[first], out.size(), out.begin());
                       });
}

Weights converted(const Weights& source, FloatType type) {
  const auto read = [source](int row, int first, std::span<float> weights) {
    read_exact(*source, row, first, weights);
  };
  return computed_rows(source->rows(), source->columns(), type, read, {source});
}

Weights picked_rows(Weights source, std::vector<int> rows) {
  WeightRows::Shape shape = source->shape();
  shape.rows = static_cast<int>(rows.size());
  return std::make_shared<PickedRows>(std::move(shape), std::move(source), std::move(rows));
}

Weights joined_rows(const std::vector<Weights>& parts, bool side_by_side) {
  const int rows = parts[0]->rows();
  const int columns = parts[0]->columns();
  const auto read = [parts, rows, columns](int row, int first, std::span<float> weights) {
    while (!weights.empty()) {
      const int count = std::min<int>(std::ssize(weights), columns - first % columns);
      read_exact(*parts[row / rows + first / columns], row % rows, first % columns,
                 weights.first(count));
      weights = weights.subspan(count);
      first += count;
    }
  };
  const int count = static_cast<int>(parts.size());
  return computed_rows(side_by_side ? rows : rows * count, side_by_side ? columns * count : columns,
                       std::get<FloatType>(parts[0]->encoding()), read, parts);
}

}  // namespace chaski::quant
