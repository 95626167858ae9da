#include "model/loading/stored_rows.h"

#include <algorithm>

namespace chaski::model {
namespace {

class StoredRows final : public quant::WeightRows {
 public:
  StoredRows(checkpoint::Tensor tensor, const quant::Format& format)
      : WeightRows({static_cast<int>(tensor.shape.size() == 1 ? 1 : tensor.shape[0]),
                    static_cast<int>(tensor.shape.back()), format.encoding,
                    std::string(format.name)}),
        block_weights_(format.block_weights),
        block_bytes_(format.block_bytes),
        decode_block_(format.decode_block),
        tensor_(std::move(tensor)),
        row_stride_(format.block_bytes * (tensor_.strides.empty() ? columns() / format.block_weights
                                                                  : tensor_.strides.front())),
        block_stride_(format.block_bytes * (tensor_.strides.empty() ? 1 : tensor_.strides.back())) {
  }

  void read_tile(int row, int index, quant::Tile& tile) const override {
    const int per_tile = quant::kTileWidth / block_weights_;
    const int first = index * per_tile;
    const int count = std::min(per_tile, columns() / block_weights_ - first);
    for (int i = 0; i < count; ++i)
      decode_block_(reinterpret_cast<const std::uint8_t*>(block(row, first + i)), i, tile);
  }

  void read_floats(int row, int first, int count, std::byte* values) const override {
    const int size = block_bytes_;
    if (block_stride_ == size) {
      std::memcpy(values, block(row, first), std::size_t{1} * count * size);
    } else {
      for (int i = 0; i < count; ++i) std::memcpy(values + i * size, block(row, first + i), size);
    }
  }

  void release(int first, int count) const override {
    tensor_.file->release(
        {block(first, 0), block(first + count - 1, columns() / block_weights_ - 1) + block_bytes_});
  }

 private:
  const std::byte* block(int row, int index) const {
    return &tensor_.bytes[row * row_stride_ + index * block_stride_];
  }

  int block_weights_, block_bytes_;
  decltype(quant::Format::decode_block) decode_block_;
  checkpoint::Tensor tensor_;
  std::int64_t row_stride_, block_stride_;  ///< in bytes
};

}  // namespace

quant::Weights stored_rows(const checkpoint::Tensor& tensor, const quant::Format& format) {
  return std::make_shared<StoredRows>(tensor, format);
}

}  // namespace chaski::model
