#include "model/schemes/stored_module.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/units.h"
#include "checkpoint/container.h"

namespace chaski::model {
namespace {

std::optional<FloatType> float_type_of(const checkpoint::Tensor& tensor) {
  const quant::Format* format = quant::find_format(tensor.type);
  if (format == nullptr || format->block_weights != 1) return std::nullopt;
  return std::get<FloatType>(format->encoding);
}

bool has_only_middle_zeros(const quant::GroupedWeights& weights) {
  for (int group = std::ranges::max(weights.group_of_column); group >= 0; --group) {
    for (int row = 0; row < weights.rows; ++row) {
      if (weights.zero_point(row, group) != 1 << (weights.bits - 1)) return false;
    }
  }
  return true;
}

}  // namespace

Table::Table(checkpoint::Tensor tensor)
    : tensor_(std::move(tensor)), float_type_(float_type_of(tensor_)) {
  const auto element = static_cast<std::int64_t>(checkpoint::element_of(tensor_.type)->bytes);
  row_stride_ = element * (tensor_.strides.empty() ? columns() : tensor_.strides.front());
  column_stride_ = element * (tensor_.strides.empty() ? 1 : tensor_.strides.back());
}

float Table::number(int row, int column) const {
  return with_float_type(*float_type_, [&]<typename T>(T) { return to_float(at<T>(row, column)); });
}

const checkpoint::Tensor* StoredModule::find(std::string_view part) const {
  const auto found = checkpoint_.tensors.find(fmt::format("{}.{}", name, part));
  return found == checkpoint_.tensors.end() ? nullptr : &found->second;
}

bool StoredModule::is_quantized() const {
  if (checkpoint_.convention == checkpoint::Convention::Gguf) return false;
  if (const checkpoint::Tensor* weight = find("weight"))
    return !float_type_of(*weight) && weight->type != "F64";
  const auto next = checkpoint_.tensors.upper_bound(name + ".bias");
  return next != checkpoint_.tensors.end() && next->first.starts_with(name + ".");
}

Table StoredModule::take(std::string_view part, std::string_view type, int part_rows,
                         int part_columns) {
  const checkpoint::Tensor* tensor = find(part);
  std::vector<std::int64_t> shape = tensor != nullptr ? tensor->shape : std::vector<std::int64_t>();
  if (shape.size() < 2) shape.resize(2, 1);
  if (tensor == nullptr || tensor->type != type ||
      shape != std::vector<std::int64_t>{part_rows, part_columns}) {
    refuse(fmt::format("the config implies {} {} [{}, {}]", part, type, part_rows, part_columns));
  }
  taken_.insert(fmt::format("{}.{}", name, part));
  return Table(*tensor);
}

Table StoredModule::take_floats(std::string_view part, int part_rows, int part_columns) {
  const checkpoint::Tensor* tensor = find(part);
  return take(part, tensor != nullptr && float_type_of(*tensor) ? tensor->type : "F16", part_rows,
              part_columns);
}

float StoredModule::take_scale(std::string_view part) {
  const float scale = take_floats(part, 1, 1).number(0, 0);
  if (!(scale > 1e-20F && scale < 1e20F))
    refuse(fmt::format("{} should be positive, not {}", part, scale));
  return scale;
}

std::vector<int> StoredModule::take_groups(std::string_view part, int size) {
  std::vector<int> groups(columns);
  for (int column = 0; column < columns; ++column) groups[column] = column / size;
  if (find(part) == nullptr) return groups;
  const Table stored = take(part, find(part)->type == "I64" ? "I64" : "I32", columns, 1);
  for (int column = 0; column < columns; ++column) {
    groups[column] = stored.at<std::int32_t>(column, 0);
    if (groups[column] < 0 || groups[column] >= divide_up(columns, size)) {
      refuse(fmt::format("{} names the group {}", part, groups[column]));
    }
  }
  stored.release();
  return groups;
}

void StoredModule::refuse(std::string_view problem) const {
  fail("{}: the tensors are not in a layout that chaski knows: found {}, and {}; {}",
       checkpoint_.path.string(), describe_module(checkpoint_.tensors, name), problem,
       kLoadTimeAdvice);
}

std::string describe_module(const checkpoint::Tensors& tensors, const std::string& module) {
  constexpr std::size_t kMaxParts = 8;
  std::vector<std::string> parts;
  for (auto part = tensors.lower_bound(module + ".");
       part != tensors.end() && part->first.starts_with(module + ".") && parts.size() < kMaxParts;
       ++part) {
    parts.push_back(fmt::format("{} {} {}", part->first.substr(module.size() + 1),
                                part->second.type, part->second.shape));
  }
  return fmt::format("{} with {}", module, fmt::join(parts, ", "));
}

int words_for(int count, int bits) {
  return divide_up(count * bits, 32);
}

quant::Weights assemble(quant::GroupedWeights weights, const std::vector<Table>& tables) {
  if (weights.zero_point && has_only_middle_zeros(weights)) weights.zero_point = nullptr;
  weights.release = [tables] {
    for (const Table& table : tables) table.release();
  };
  weights.release();
  return quant::grouped_rows(std::move(weights));
}

}  // namespace chaski::model
