#include "backend/cuda/experts/device_experts.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/matmul/loader.h"

namespace chaski::backend::cuda {
namespace {

using Projection = ops::LinearWeights ops::ExpertWeights::*;

quant::Encoding without_unit(quant::Encoding encoding) {
  if (auto* tile = std::get_if<quant::TileFormat>(&encoding)) tile->unit = 1;
  return encoding;
}

/// [expert][column], or empty if no expert has an order.
std::vector<int> orders_of(const ExpertStacks& all) {
  if (!all.is_ordered) return {};
  std::vector<int> orders(all.stacks.size() * all.tiles.stride, quant::kPadding);
  for (auto own = orders.begin(); const Stack& stack : all.stacks) {
    if (const quant::ColumnOrder& order = stack.shape().order) {
      std::ranges::copy(*order, own);
    } else {
      std::iota(own, own + stack.shape().columns, 0);
    }
    own += all.tiles.stride;
  }
  return orders;
}

bool are_alike(const ExpertStacks& one, const ExpertStacks& other) {
  return without_unit(one.stacks[0].shape().encoding) ==
             without_unit(other.stacks[0].shape().encoding) &&
         orders_of(one) == orders_of(other);
}

/// The shared gate has no bias, but needs a place for one.
std::vector<float> router_bias(const ops::RouterWeights& source) {
  std::vector<float> bias = source.logits.bias;
  if (!bias.empty()) bias.push_back(0);
  return bias;
}

}  // namespace

ExpertStacks::ExpertStacks(std::span<const ops::ExpertWeights> experts, Projection projection,
                           FloatType type) {
  bool is_uniform = true;
  for (const ops::ExpertWeights& expert : experts) {
    const std::vector<Stack> own = stacks_of(expert.*projection, type);
    stacks.push_back(own[0]);
    is_uniform &= own.size() == 1 &&
                  without_unit(own[0].shape().encoding) == without_unit(stacks[0].shape().encoding);
  }
  for (std::size_t index = 0; !is_uniform && index < experts.size(); ++index)
    stacks[index] = float_stack_of(experts[index].*projection, type);

  tiles.layout = stacks[0].tile() != nullptr ? layout_of(*stacks[0].tile()) : kFloatLayout;
  for (const Stack& stack : stacks)
    tiles.stride = std::max(tiles.stride, padded(stack.shape().stored_columns()));
  outputs = padded(stacks[0].rows);
  is_ordered = std::ranges::any_of(
      stacks, [](const Stack& stack) { return stack.shape().order != nullptr; });
}

std::uint64_t ExpertStacks::device_bytes() const {
  return stacks.size() * (tiles.code_bytes(outputs) + tiles.factor_bytes(outputs) +
                          (is_ordered ? sizeof(int) * tiles.stride : 0));
}

ExpertMatrix::ExpertMatrix(Gpu& gpu, Loader& loader, std::span<const ops::ExpertWeights> experts,
                           Projection projection, FloatType type, Progress& progress) {
  const ExpertStacks all(experts, projection, type);
  const int rows = static_cast<int>(experts.size()) * all.outputs;
  const std::size_t bytes = all.tiles.code_bytes(rows) + all.tiles.factor_bytes(rows);
  outputs = all.outputs;
  memory = gpu.allocate(bytes);
  gpu.clear(memory.get(), bytes);
  tiles = {memory.get(), memory.get() + all.tiles.code_bytes(rows), all.tiles.stride,
           all.tiles.layout};

  std::vector<float> all_biases, all_units;
  for (int index = 0; const Stack& stack : all.stacks) {
    loader.load_into(stack, tiles.from(index * outputs), type, progress);
    all_units.push_back(stack.tile() != nullptr ? stack.tile()->unit : 1);
    if (const std::vector<float>& own = (experts[index].*projection).bias; !own.empty()) {
      all_biases.resize(rows);
      std::ranges::copy(own, all_biases.begin() + index * outputs);
    }
    ++index;
  }
  bias = {gpu, all_biases};
  units = {gpu, all_units};
  if (const std::vector<int> orders = orders_of(all); !orders.empty())
    order_memory = upload_now(gpu, std::as_bytes(std::span(orders)));
}

DeviceExperts::DeviceExperts(Gpu& gpu, Loader& loader, std::span<const ops::ExpertWeights> weights,
                             FloatType type, Progress& progress)
    : gate(gpu, loader, weights, &ops::ExpertWeights::gate, type, progress),
      up(gpu, loader, weights, &ops::ExpertWeights::up, type, progress),
      down(gpu, loader, weights, &ops::ExpertWeights::down, type, progress),
      shares_a_kernel(are_alike({weights, &ops::ExpertWeights::gate, type},
                                {weights, &ops::ExpertWeights::up, type})) {}

DeviceRouter::DeviceRouter(Gpu& gpu, const ops::RouterWeights& source, const ops::Routing& routing)
    : routing(routing),
      logits(routing.experts + (source.shared_gate ? 1 : 0)),
      weights(gpu, logits, source.logits.segments[0]->columns(), FloatType::F32),
      bias(gpu, router_bias(source)),
      choice_bias(gpu, source.choice_bias),
      scales(gpu, source.scales) {
  std::vector<quant::Weights> segments = source.logits.segments;
  if (source.shared_gate) segments.push_back(source.shared_gate->segments[0]);
  std::vector<float> values(std::size_t{1} * logits * weights.columns);
  for (std::span rest(values); const quant::Weights& segment : segments) {
    for (int row = 0; row < segment->rows(); ++row, rest = rest.subspan(weights.columns))
      dequantize_row(*segment, row, rest.first(weights.columns));
    segment->release(0, segment->rows());
  }
  write_rows(gpu, values, weights);
}

}  // namespace chaski::backend::cuda
