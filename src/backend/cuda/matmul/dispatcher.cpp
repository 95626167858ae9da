#include "backend/cuda/matmul/dispatcher.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

using Part = DeviceMatrix::Part;

// A smaller panel would leave a matmul of a few hundred tokens too few tiles to fill the card.
constexpr std::uint64_t kPanelBytesPerMultiprocessor = 1 << 20;
constexpr int kPanelRowUnit = 256;

int panel_rows(const Card& card, int outputs, int stride) {
  const auto most = static_cast<int>(kPanelBytesPerMultiprocessor * card.multiprocessors /
                                     (stride * sizeof(Half)));
  return std::min(
      outputs, round_up(divide_up(outputs, divide_up(outputs, std::max(most, 1))), kPanelRowUnit));
}

bool suits_our_kernel(const Part& part, int rows) {
  return rows <= (std::holds_alternative<Rows>(part.weights) ? FewTokenMatmul::kMaxRows
                                                             : TileMatmul::kMaxRows);
}

bool can_share_a_kernel(const DeviceMatrix& gate, const DeviceMatrix& up) {
  return gate.parts.size() == 1 && up.parts.size() == 1 &&
         gate.parts[0].encoding == up.parts[0].encoding && gate.parts[0].order == up.parts[0].order;
}

}  // namespace

void MatmulDispatcher::Needs::add(const Card& card, const ops::LinearWeights& linear,
                                  FloatType type) {
  for (const Stack& stack : stacks_of(linear, type)) {
    if (stack.tile() == nullptr) continue;
    const int stride = stack.tiles().stride;
    if (stack.shape().order) gathered_columns = std::max(gathered_columns, stride);
    if (stack.input_scale() && card.multiplies_fp8()) fp8_columns = std::max(fp8_columns, stride);
    panel_bytes =
        std::max(panel_bytes,
                 DeviceRows::bytes_for(panel_rows(card, padded(stack.rows), stride), stride, type));
  }
}

std::uint64_t MatmulDispatcher::Needs::sum_bytes(int max_rows) const {
  // In FP8, a gate and its up projection are one matmul.
  return (fp8_columns > 0 ? 2 : 1) * DeviceRows::bytes_for(max_rows, sum_columns, FloatType::F16);
}

std::uint64_t MatmulDispatcher::Needs::bytes(const Card& card, int max_rows) const {
  return sum_bytes(max_rows) + DeviceRows::bytes_for(max_rows, gathered_columns, FloatType::F16) +
         Fp8Inputs::bytes_for(max_rows, fp8_columns) +
         (panel_bytes > 0 ? panel_bytes + SplitSums::bytes_for(card) : 0);
}

MatmulDispatcher::MatmulDispatcher(Gpu& gpu, Launcher& launcher, FloatType type, int max_rows,
                                   int sum_columns)
    : gpu_(gpu),
      launcher_(launcher),
      type_(type),
      max_rows_(max_rows),
      needs_{.sum_columns = sum_columns} {}

void MatmulDispatcher::make_room_for(const ops::LinearWeights& linear) {
  needs_.add(gpu_.card(), linear, type_);
  sums_.make_exact_room(gpu_, needs_.sum_bytes(max_rows_));
  if (needs_.gathered_columns > 0)
    gathered_.make_exact_room(gpu_,
                              DeviceRows::bytes_for(max_rows_, needs_.gathered_columns, type_));
  if (needs_.fp8_columns > 0) fp8_inputs_.make_room(gpu_, max_rows_, needs_.fp8_columns);
  if (needs_.panel_bytes == 0) return;
  if (panel_.make_exact_room(gpu_, needs_.panel_bytes)) {
    // The tuner multiplies by the panel before any weights have been unpacked to it.
    const int columns = static_cast<int>(needs_.panel_bytes / sizeof(Half) / kPadding);
    gpu_.launch(DrawWeights{kPadding, columns, {1}, {panel_.at(), columns, type_}});
  }
  if (!split_sums_) split_sums_.emplace(gpu_);
}

void MatmulDispatcher::multiply(const Task& task) {
  const auto& [rows, in, weights, out, adds, activation, gate, consumer_scale] = task;
  if (rows == 0) return;
  if (in.type == FloatType::F32) {
    // Only a plain projection reads the residual stream, and that leaves the sums free.
    const Rows narrowed{sums_.at(), in.stride, type_};
    fp8_inputs_.forget();
    launcher_.launch(MapColumns{MapColumns::Kind::Copy, rows, in.stride, in, narrowed});
    return multiply({rows, narrowed, weights, out});
  }
  const Epilogue epilogue{weights.bias.data(), gate != nullptr ? gate->bias.data() : nullptr,
                          activation.has_value(), activation.value_or(ops::Activation::Silu),
                          gate != nullptr};
  const std::optional<float> input_scale =
      common_input_scale(weights.input_scale, (gate != nullptr ? *gate : weights).input_scale);
  if (input_scale && rows > kMaxUnroundedRows) return multiply_in_fp8(task, *input_scale, epilogue);

  fp8_inputs_.forget();
  if (std::ranges::all_of(weights.parts,
                          [&](const Part& part) { return suits_our_kernel(part, task.rows); }) &&
      (gate == nullptr || can_share_a_kernel(*gate, weights))) {
    for (const Part& part : weights.parts)
      multiply_part(task, part, gate != nullptr ? gate->parts.data() : nullptr, epilogue);
    return;
  }
  const Rows gates = gate != nullptr ? Rows{sums_.at(), out.stride, type_} : Rows();
  if (gate != nullptr) {
    for (const Part& part : gate->parts) multiply_part({rows, in, *gate, gates}, part);
  }
  for (const Part& part : weights.parts) multiply_part(task, part);
  if (epilogue.activates || epilogue.bias != nullptr)
    launcher_.launch(Finish{rows, epilogue, out, gates, out});
}

MatmulDispatcher::Fp8Plan MatmulDispatcher::plan_in_fp8(const Task& task, const Fp8Rows& inputs,
                                                        bool is_scaled) const {
  const Rows& out = task.out;
  Fp8Plan plan;
  const auto multiply_into = [&](const DeviceMatrix& matrix, const Rows& sums, bool adds) {
    const int stride = task.in.stride;
    DenseMatmul& matmul = plan.matmuls.emplace_back(
        DenseMatmul{.rows = task.rows,
                    .in = {inputs.codes, stride},
                    .weights = {std::get<Tiles>(matrix.parts[0].weights).codes, stride},
                    .out = sums,
                    .adds = adds,
                    .is_fp8 = true});
    if (!is_scaled) return sums;
    matmul.weight_scales = matrix.row_scales;
    matmul.input_scales = inputs.fixed_scale == 0 ? inputs.scales : fp8_inputs_.ones();
    matmul.factor = inputs.fixed_scale == 0 ? 1 : inputs.fixed_scale;
    return sums;
  };
  // Sums that have no scales yet would overflow float16.
  const FloatType type = is_scaled ? type_ : FloatType::BF16;
  if (task.gate != nullptr && task.gate->joined_up == &task.weights) {
    plan.gates = multiply_into(*task.gate, {sums_.at(), 2 * out.stride, type}, false);
    plan.sums = plan.gates.from(0, out.stride);
    return plan;
  }
  const Rows aside{sums_.at(), out.stride, type};
  const Rows in_place{out.data, out.stride, out.type == type_ ? type : out.type};
  if (task.gate != nullptr) plan.gates = multiply_into(*task.gate, aside, false);
  plan.sums = multiply_into(task.weights, task.adds && !is_scaled ? aside : in_place,
                            task.adds && is_scaled);
  return plan;
}

void MatmulDispatcher::multiply_in_fp8(const Task& task, float input_scale,
                                       const Epilogue& epilogue) {
  const auto& [rows, in, weights, out, adds, activation, gate, consumer_scale] = task;
  const Fp8Rows inputs = fp8_inputs_.of(launcher_, rows, in, input_scale);
  Fp8Plan plan = plan_in_fp8(task, inputs, true);
  const bool is_scaled = std::ranges::all_of(
      plan.matmuls, [&](const DenseMatmul& matmul) { return gpu_.count_algorithms(matmul) > 0; });
  if (!is_scaled) plan = plan_in_fp8(task, inputs, false);
  for (const DenseMatmul& matmul : plan.matmuls) launcher_.multiply(matmul);
  if (is_scaled && !epilogue.activates && epilogue.bias == nullptr) return;
  const SumScales scales{weights.row_scales, gate != nullptr ? gate->row_scales : nullptr, inputs};
  launcher_.launch(Finish{rows, epilogue, plan.sums, plan.gates, out, adds && !is_scaled,
                          is_scaled ? SumScales() : scales,
                          fp8_inputs_.beside(out, consumer_scale)});
}

void MatmulDispatcher::multiply_part(const Task& task, const Part& part, const Part* gate,
                                     Epilogue epilogue) {
  if (epilogue.bias != nullptr) epilogue.bias += part.first_output;
  DenseMatmul matmul{task.rows, task.in,     {}, task.out.from(0, part.first_output),
                     task.adds, part.outputs};
  const bool is_ours = suits_our_kernel(part, task.rows);
  if (const auto* floats = std::get_if<Rows>(&part.weights)) {
    matmul.weights = *floats;
    if (!is_ours) return launcher_.multiply(matmul);
    return launcher_.launch(
        FewTokenMatmul{matmul, gate != nullptr ? std::get<Rows>(gate->weights) : Rows(), epilogue});
  }

  const auto& tiles = std::get<Tiles>(part.weights);
  if (part.order) {
    matmul.in = {gathered_.at(), tiles.stride, type_};
    launcher_.launch(
        Gather{task.rows, reinterpret_cast<const int*>(part.order.get()), task.in, matmul.in});
  }
  if (!is_ours) return multiply_by_panels(matmul, tiles);
  launcher_.launch(
      TileMatmul{.rows = task.rows,
                 .outputs = part.outputs,
                 .in = matmul.in,
                 .out = matmul.out,
                 .adds = task.adds,
                 .weights = tiles,
                 .gate_weights = gate != nullptr ? std::get<Tiles>(gate->weights) : Tiles(),
                 .epilogue = epilogue,
                 .splitting = split_sums_->splitting});
}

void MatmulDispatcher::multiply_by_panels(const DenseMatmul& whole, const Tiles& weights) {
  const Rows panel{panel_.at(), weights.stride, type_};
  const int most = panel_rows(gpu_.card(), whole.outputs, weights.stride);
  for (int first = 0; first < whole.outputs; first += most) {
    const int outputs = std::min(most, whole.outputs - first);
    launcher_.launch(Unpack{outputs, weights.from(first), panel});
    launcher_.multiply(
        {whole.rows, whole.in, panel, whole.out.from(0, first), whole.adds, outputs});
  }
}

}  // namespace chaski::backend::cuda
