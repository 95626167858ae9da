#include "model/loading/stacked_tensors.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "checkpoint/container.h"

namespace chaski::model {
namespace {

using checkpoint::Tensor;

/// A packed parameter has no ".weight", and its other parts follow an underscore.
std::string part_named_by(std::string_view ending) {
  if (ending.empty()) return "weight";
  ending.remove_prefix(1);
  return ending == "scale_inv" ? "weight_scale_inv" : std::string(ending);
}

Tensor slice_of(Tensor tensor, int index) {
  const std::optional<checkpoint::BlockSize> element = checkpoint::element_of(tensor.type);
  if (tensor.strides.empty() || !element) {
    const std::size_t size = tensor.bytes.size() / tensor.shape[0];
    tensor.bytes = tensor.bytes.subspan(index * size, size);
    tensor.strides.clear();
  } else {
    tensor.bytes = tensor.bytes.subspan(index * tensor.strides[0] * element->bytes);
    tensor.strides.erase(tensor.strides.begin());
  }
  tensor.shape.erase(tensor.shape.begin());
  return tensor;
}

void transpose(Tensor& matrix) {
  if (matrix.strides.empty()) matrix.strides = {matrix.shape[1], 1};
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
}

}  // namespace

StackSlice slice_of_stack(const checkpoint::Checkpoint& checkpoint, const std::string& module,
                          const StackPlace& place) {
  StackSlice slice{{.convention = checkpoint.convention, .path = checkpoint.path}};
  for (auto entry = checkpoint.tensors.lower_bound(module);
       entry != checkpoint.tensors.end() && entry->first.starts_with(module); ++entry) {
    const auto& [name, stack] = *entry;
    const std::string part = part_named_by(std::string_view(name).substr(module.size()));
    // One scale may serve all experts.
    const bool is_common = stack.shape.empty() || (stack.shape == std::vector<std::int64_t>{1});
    if (!is_common && stack.shape[0] != place.count) {
      fail(
          "{}: the tensor {:.200} has the shape {}, but the config implies {} experts; check that "
          "they are of one model",
          checkpoint.path.string(), name, stack.shape, place.count);
    }
    Tensor own = is_common ? stack : slice_of(stack, place.index);
    if (part == "weight" && place.is_transposed && own.shape.size() == 2) transpose(own);
    // MXFP4's rows are [block][byte].
    if (part == "blocks" && own.shape.size() == 3 && own.strides.empty())
      own.shape = {own.shape[0], own.shape[1] * own.shape[2]};
    const std::string own_name = fmt::format("{}.{}", module, part);
    if (slice.checkpoint.tensors.emplace(own_name, std::move(own)).second)
      slice.stored_names[own_name] = name;
  }
  return slice;
}

}  // namespace chaski::model
