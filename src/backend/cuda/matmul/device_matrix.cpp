#include "backend/cuda/matmul/device_matrix.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

bool go_together(const quant::WeightRows& one, const quant::WeightRows& other) {
  const quant::ColumnOrder& order = one.shape().order;
  const quant::ColumnOrder& other_order = other.shape().order;
  return one.encoding() == other.encoding() &&
         (one.unrounded() == nullptr) == (other.unrounded() == nullptr) &&
         (order && other_order ? *order == *other_order : order == other_order);
}

quant::Weights as_floats(const quant::Weights& segment, FloatType type) {
  if (segment->encoding() == quant::Encoding(type)) return segment;
  if (segment->is_float()) return quant::converted(segment, type);
  const auto read = [segment](int row, int first, std::span<float> weights) {
    std::vector<float> whole(segment->columns());
    dequantize_row(*segment, row, whole);
    std::copy_n(&whole[first], weights.size(), weights.begin());
  };
  return quant::computed_rows(segment->rows(), segment->columns(), type, read, {segment});
}

std::vector<Stack> stack_up(const ops::LinearWeights& linear, FloatType type, bool keeps_tiles) {
  std::vector<Stack> stacks;
  for (quant::Weights segment : linear.segments) {
    if (segment->is_float() || !keeps_tiles) segment = as_floats(segment, type);
    if (stacks.empty() || !go_together(*stacks.back().segments[0], *segment)) stacks.emplace_back();
    stacks.back().rows += segment->rows();
    stacks.back().segments.push_back(std::move(segment));
  }
  return stacks;
}

}  // namespace

Tiles Stack::tiles() const {
  return {.stride = padded(shape().stored_columns()), .layout = layout_of(*tile())};
}

std::uint64_t Stack::device_bytes() const {
  const int count = padded(rows);
  if (tile() == nullptr) return DeviceRows::bytes_for(count, shape().columns, FloatType::F16);
  return tiles().code_bytes(count) + tiles().factor_bytes(count) +
         (input_scale() ? count * sizeof(float) : 0);
}

std::optional<float> Stack::input_scale() const {
  if (is_unrounded() && tile()->fp8) return 0;
  std::optional<float> scale = shape().input_scale;
  for (const quant::Weights& segment : segments)
    scale = common_input_scale(scale, segment->shape().input_scale);
  return scale;
}

std::vector<Stack> stacks_of(const ops::LinearWeights& linear, FloatType type) {
  std::vector<Stack> stacks = stack_up(linear, type, true);
  const bool line_up = std::all_of(stacks.begin(), stacks.end() - 1,
                                   [](const Stack& stack) { return stack.rows % kPadding == 0; });
  return line_up ? stacks : stack_up(linear, type, false);
}

Stack float_stack_of(const ops::LinearWeights& linear, FloatType type) {
  return stack_up(linear, type, false).at(0);
}

std::optional<float> common_input_scale(std::optional<float> one, std::optional<float> other) {
  if (!one || !other) return std::nullopt;
  return one == 0 || other == 0 ? 0 : std::max(*one, *other);
}

void join_gate_and_up(Gpu& gpu, DeviceMatrix& gate, DeviceMatrix& up) {
  if (!gate.input_scale || !up.input_scale || gate.parts[0].encoding != up.parts[0].encoding)
    return;
  const int rows = gate.parts[0].outputs;
  Tiles both = std::get<Tiles>(gate.parts[0].weights);
  const std::size_t tile_bytes = both.code_bytes(2 * rows) + both.factor_bytes(2 * rows);
  Memory memory = gpu.allocate(tile_bytes + 2 * rows * sizeof(float));
  both.codes = memory.get();
  both.factors = both.codes + both.code_bytes(2 * rows);
  auto* const row_scales = reinterpret_cast<float*>(memory.get() + tile_bytes);
  for (const auto& [matrix, first] : {std::pair(&gate, 0), {&up, rows}}) {
    auto& own = std::get<Tiles>(matrix->parts[0].weights);
    gpu.copy(both.from(first).codes, own.codes, own.code_bytes(rows));
    gpu.copy(both.from(first).factors, own.factors, own.factor_bytes(rows));
    gpu.copy(row_scales + first, matrix->row_scales, rows * sizeof(float));
    own = both.from(first);
    matrix->row_scales = row_scales + first;
    matrix->parts[0].memory.reset();
  }
  gate.parts[0].memory = std::move(memory);
  gate.joined_up = &up;
}

}  // namespace chaski::backend::cuda
