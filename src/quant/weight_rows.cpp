#include "quant/weight_rows.h"

#include <algorithm>
#include <vector>

namespace chaski::quant {
namespace {

class ConvertedRows final : public WeightRows {
 public:
  ConvertedRows(Rows source, FloatType type)
      : WeightRows({source->rows(), source->columns(), type, std::string(format_of(type).name)}),
        source_(std::move(source)) {}

  void read_tile(int row, int index, Tile& tile) const override {
    source_->read_tile(row, index, tile);
  }

  void read_floats(int row, std::byte* values) const override {
    std::vector<float> exact(columns());
    dequantize_row(*source_, row, exact);
    with_float_type(std::get<FloatType>(encoding()), [&]<typename T>(T) {
      for (std::size_t i = 0; i < exact.size(); ++i) {
        store_unaligned(values + i * sizeof(T), from_float<T>(exact[i]));
      }
    });
  }

  void release(int first, int count) const override { source_->release(first, count); }

 private:
  Rows source_;
};

class HalvedRows final : public WeightRows {
 public:
  HalvedRows(Rows source, int head_size, int rotated)
      : WeightRows(source->shape()),
        source_(std::move(source)),
        head_size_(head_size),
        rotated_(rotated) {}

  void read_tile(int row, int index, Tile& tile) const override {
    source_->read_tile(source_row(row), index, tile);
  }

  void read_floats(int row, std::byte* values) const override {
    source_->read_floats(source_row(row), values);
  }

  void release(int first, int count) const override { source_->release(first, count); }

 private:
  int source_row(int row) const { return paired_row(row, head_size_, rotated_); }

  Rows source_;
  int head_size_;
  int rotated_;
};

}  // namespace

void dequantize_row(const WeightRows& source, int row, std::span<float> weights) {
  if (const auto* type = std::get_if<FloatType>(&source.encoding())) {
    with_float_type(*type, [&]<typename T>(T) {
      std::vector<T> stored(source.columns());
      source.read_floats(row, reinterpret_cast<std::byte*>(stored.data()));
      std::ranges::transform(stored, weights.begin(), [](T value) { return to_float(value); });
    });
    return;
  }
  Tile tile{};
  for (int column = 0; column < source.columns(); column += kTileWidth) {
    source.read_tile(row, column / kTileWidth, tile);
    dequantize(std::get<TileFormat>(source.encoding()), tile,
               weights.subspan(column, std::min(kTileWidth, source.columns() - column)));
  }
}

Rows converted(Rows source, FloatType type) {
  return std::make_shared<ConvertedRows>(std::move(source), type);
}

int paired_row(int row, int head_size, int rotated) {
  const int in_head = row % head_size;
  const int half = rotated / 2;
  return in_head >= rotated ? row : row - in_head + in_head % half * 2 + in_head / half;
}

Rows pairs_to_halves(Rows source, int head_size, int rotated) {
  return std::make_shared<HalvedRows>(std::move(source), head_size, rotated);
}

}  // namespace chaski::quant
