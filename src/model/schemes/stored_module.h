#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "quant/grouped_rows.h"

namespace chaski::model {

inline constexpr std::string_view kLoadTimeAdvice =
    "load the float model with --quantization w8a16, w4a16 or fp8, and --kv-cache-dtype int8 or "
    "fp8";

/// A group or block of this size covers any matrix.
inline constexpr int kWhole = 1 << 30;

/// The elements of a tensor of up to two dimensions. A vector is a column.
class Table {
 public:
  explicit Table(checkpoint::Tensor tensor);

  const checkpoint::Tensor& tensor() const { return tensor_; }
  int rows() const { return tensor_.shape.empty() ? 1 : static_cast<int>(tensor_.shape[0]); }
  int columns() const { return tensor_.shape.size() < 2 ? 1 : static_cast<int>(tensor_.shape[1]); }

  template <typename T>
  T at(int row, int column) const {
    return load_unaligned<T>(tensor_.bytes.data() + row * row_stride_ + column * column_stride_);
  }

  /// For any float type.
  float number(int row, int column) const;

  // A row or a column of words as one stream of values, lowest bits first.
  int along_row(int row, int index, int bits) const {
    return unpack(index, bits, [&](int word) { return at<std::uint32_t>(row, word); });
  }
  int down_column(int column, int index, int bits) const {
    return unpack(index, bits, [&](int word) { return at<std::uint32_t>(word, column); });
  }

  void release() const { tensor_.file->release(tensor_.bytes); }

 private:
  static int unpack(int index, int bits, const auto& word_at) {
    const unsigned bit = index * bits;
    std::uint32_t value = word_at(bit / 32) >> bit % 32;
    if (bit % 32 + bits > 32) value |= word_at(bit / 32 + 1) << (32 - bit % 32);
    return static_cast<int>(value & ((1U << bits) - 1));
  }

  checkpoint::Tensor tensor_;
  std::optional<FloatType> float_type_;
  std::int64_t row_stride_, column_stride_;  ///< in bytes
};

/// The tensors of one linear module, whose names end in a part such as "qweight".
class StoredModule {
 public:
  /// Adds the names of the tensors that are taken to `taken`.
  StoredModule(const checkpoint::Checkpoint& checkpoint, std::string name, int rows, int columns,
               std::set<std::string>& taken)
      : name(std::move(name)),
        rows(rows),
        columns(columns),
        checkpoint_(checkpoint),
        taken_(taken) {}

  const std::string name;
  const int rows, columns;  ///< of the matrix

  /// Null if the module has no such part.
  const checkpoint::Tensor* find(std::string_view part) const;
  bool is_quantized() const;

  /// Refuses a part that is missing, or of another type or shape.
  Table take(std::string_view part, std::string_view type, int part_rows, int part_columns);
  Table take_floats(std::string_view part, int part_rows, int part_columns);

  /// A part that is one positive number.
  float take_scale(std::string_view part);

  /// Each column's group: by `part` if the module has it, or else in runs of `size`.
  std::vector<int> take_groups(std::string_view part, int size);

  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  const checkpoint::Checkpoint& checkpoint_;
  std::set<std::string>& taken_;
};

/// Such as "model.layers.0.mlp.up_proj with qweight I8 [64, 256], scales F16 [256]".
std::string describe_module(const checkpoint::Tensors& tensors, const std::string& module);

/// Words that hold `count` values.
int words_for(int count, int bits);

/// Leaves out zero points that are all the middle code, and has `tables` released with the rows.
quant::Weights assemble(quant::GroupedWeights weights, const std::vector<Table>& tables);

}  // namespace chaski::model
