#include "model/tensor_finder.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/log.h"

namespace chaski::model {
namespace {

class StoredRows final : public quant::WeightRows {
 public:
  StoredRows(int rows, int columns, const quant::Format& format, checkpoint::Tensor tensor)
      : WeightRows({rows, columns, format.encoding, std::string(format.name)}),
        format_(format),
        tensor_(std::move(tensor)),
        row_bytes_(tensor_.bytes.size() / rows) {}

  void read_tile(int row, int index, quant::Tile& tile) const override {
    const int per_tile = quant::kTileWidth / format_.block_weights;
    const int first = index * per_tile;
    const int count = std::min(per_tile, columns() / format_.block_weights - first);
    const auto* blocks = reinterpret_cast<const std::uint8_t*>(&tensor_.bytes[row * row_bytes_]);
    for (int i = 0; i < count; ++i) {
      format_.decode_block(blocks + (first + i) * format_.block_bytes, i, tile);
    }
  }

  void read_floats(int row, std::byte* values) const override {
    std::memcpy(values, &tensor_.bytes[row * row_bytes_], row_bytes_);
  }

  void release(int first, int count) const override {
    tensor_.file->release(tensor_.bytes.subspan(first * row_bytes_, count * row_bytes_));
  }

 private:
  const quant::Format& format_;
  checkpoint::Tensor tensor_;
  std::size_t row_bytes_;
};

}  // namespace

Linear TensorFinder::linear(const std::string& module, int rows, int columns, bool has_bias) {
  Linear linear{{rows_of(module + ".weight", {rows, columns})}};
  if (has_bias) linear.bias = vector(module + ".bias", rows);
  return linear;
}

Norm TensorFinder::norm(const std::string& module, int size) {
  return {vector(module + ".weight", size)};
}

std::vector<float> TensorFinder::vector(const std::string& tensor, int size) {
  const quant::Rows row = rows_of(tensor, {size});
  std::vector<float> values(size);
  quant::dequantize_row(*row, 0, values);
  row->release(0, 1);
  return values;
}

void TensorFinder::warn_of_unused() const {
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (!found_.contains(name) && !name.ends_with(".inv_freq")) unused.push_back(name);
  }
  if (unused.empty()) return;
  log_warning("{} has {} tensors that its config gives no use, such as {}",
              checkpoint_.path.string(), unused.size(), unused.front());
}

quant::Rows TensorFinder::rows_of(const std::string& name, const std::vector<std::int64_t>& shape) {
  const auto entry = checkpoint_.tensors.find(name);
  if (entry == checkpoint_.tensors.end()) {
    fail("{} lacks the tensor {}; check that the config and the weights are of one model",
         checkpoint_.path.string(), name);
  }
  const checkpoint::Tensor& tensor = entry->second;
  const quant::Format* format = quant::find_format(tensor.type);
  if (format == nullptr) {
    fail(
        "{}: the tensor {} has the type {}, which chaski cannot run; use a copy of the model in {}",
        tensor.file->path().string(), name, tensor.type, quant::format_names());
  }
  if (tensor.shape != shape) {
    fail(
        "{}: the tensor {} has the shape {}, but the config implies {}; check that they are of "
        "one model",
        tensor.file->path().string(), name, tensor.shape, shape);
  }
  found_.insert(name);
  return std::make_shared<StoredRows>(shape.size() == 1 ? 1 : shape[0], shape.back(), *format,
                                      tensor);
}

Linear stack(const std::vector<Linear>& parts) {
  Linear whole;
  for (const Linear& part : parts) {
    whole.segments.insert(whole.segments.end(), part.segments.begin(), part.segments.end());
    whole.bias.insert(whole.bias.end(), part.bias.begin(), part.bias.end());
  }
  return whole;
}

Linear pairs_to_halves(const Linear& linear, int head_size, int rotated) {
  Linear result{{quant::pairs_to_halves(linear.segments.at(0), head_size, rotated)}, linear.bias};
  for (int row = 0; row < std::ssize(linear.bias); ++row) {
    result.bias[row] = linear.bias[quant::paired_row(row, head_size, rotated)];
  }
  return result;
}

}  // namespace chaski::model
