#include "backend/cuda/matmul/dispatcher.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "both_devices.h"
#include "quant/grouped_rows.h"

namespace chaski::testing {
namespace {

using Fp8Matmuls = InEachType;
CHASKI_IN_EACH_TYPE(Fp8Matmuls);

constexpr float kEachTokensOwn = 0;

quant::Weights fp8_rows(int rows, int columns, float input_scale, std::uint64_t key,
                        float size = 1e-4F) {
  return quant::grouped_rows(
      {.rows = rows,
       .bits = 8,
       .group_of_column = std::vector<int>(columns),
       .fp8 = true,
       .input_scale = input_scale,
       .read_codes =
           [=](int row, std::span<const int> wanted, std::uint8_t* out) {
             for (const int column : wanted) {
               const double share = 2 * random_fraction(key + row, column) - 1;
               *out++ = from_float<Float8>(static_cast<float>(share) * Float8::kLargest).bits;
             }
           },
       .scale = [=](int row, int /*group*/) { return size * static_cast<float>(4 + row % 3); },
       .release = [] {}});
}

ops::LinearWeights fp8_linear(int rows, int columns, float input_scale, std::uint64_t key) {
  return {{fp8_rows(rows, columns, input_scale, key)}, random_floats(rows, key)};
}

/// Tokens of different sizes. The CPU gets them as the card will round them.
Floats inputs_for(const Device& device, int rows, int columns, float input_scale) {
  static const bool has_fp8 = backend::cuda::open_gpu()->card().multiplies_fp8();
  const bool rounds =
      device.is_cpu() && has_fp8 && rows > backend::cuda::MatmulDispatcher::kMaxUnroundedRows;
  Floats values;
  for (int row = 0; row < rows; ++row) {
    const float size = row % 2 == 0 ? 1 : 0.5;
    Floats own = random_floats(columns, row, size);
    // So that each scale is a power of two, and no rounding hangs on a division's last bit.
    own[row % columns] = 1.75F * size;
    const float scale = input_scale > 0 ? input_scale : size / 256;
    for (const float value : own)
      values.push_back(rounds ? to_float(from_float<Float8>(value / scale)) * scale : value);
  }
  return values;
}

TEST_P(Fp8Matmuls, RoundTheirInputsWithAFixedScaleOrEachTokens) {
  constexpr int kColumns = 352;
  constexpr int kOutputs = 75;
  // The fixed scale clips.
  for (const float scale : {kEachTokensOwn, 0x1p-9F}) {
    const auto work = [&](bool is_gated, Device& device) {
      // Segments share the largest of their scales.
      const auto& up = device.load(ops::LinearWeights{
          {fp8_rows(50, kColumns, scale / 2, 1), fp8_rows(kOutputs - 50, kColumns, scale, 100)}});
      const auto& gate = device.load(ops::LinearWeights{
          {fp8_rows(50, kColumns, scale, 200), fp8_rows(kOutputs - 50, kColumns, scale, 300)},
          random_floats(kOutputs, 1)});
      for (const int rows : {1, 7, 16, 33, 300}) {
        const Step step = step_of(rows);
        device->begin(step);
        const auto& in = device.rows(kColumns, inputs_for(device, rows, kColumns, scale));
        auto& out = device.rows(kOutputs);
        auto& residual = device.rows(kOutputs, random_floats(rows * kOutputs, 3), Role::Residual);
        is_gated ? device->activated_linear(in, &gate, up, out) : device->linear(in, up, out);
        device->add_linear(in, gate, residual);
        device.keep(out, rows * kOutputs);
        device.keep(residual, rows * kOutputs);
        device->end();
      }
    };
    expect_alike(tiny_model().spec, 3 * coarse(), [&](Device& device) { work(false, device); });
    expect_alike(tiny_model().spec, 8 * coarse(), [&](Device& device) { work(true, device); });
  }
}

TEST_P(Fp8Matmuls, GetTheSameInputsFromTheOperationBefore) {
  constexpr int kRows = 40;
  model::ModelSpec spec = tiny_model().spec;
  spec.hidden = 72;
  spec.feed_forward = 2100;
  const auto result = [&](float scale, bool announces) {
    Device device(spec, type(), "cuda");
    const auto& qkv_weights = device.load(fp8_linear(spec.qkv_width(), spec.hidden, scale, 1));
    const auto& output = device.load(fp8_linear(spec.hidden, spec.query_width(), 2 * scale, 1000));
    const auto& up = device.load(fp8_linear(spec.feed_forward, spec.hidden, scale, 2000));
    const auto& down = device.load(fp8_linear(spec.hidden, spec.feed_forward, 3 * scale, 5000));
    const auto& norm = device.load(ops::NormWeights{random_floats(spec.hidden, 1)});
    const auto prepare_for = [&](const backend::Matrix& weights) {
      if (announces) device->prepare_for(weights);
    };
    Step step = step_of(kRows);
    for (int row = 1; row < kRows; ++row) step.outputs.push_back({.row = row});
    device->begin(step);
    auto& hidden = device.rows(spec.hidden, random_floats(kRows * spec.hidden, 2), Role::Residual);
    auto& normed = device.rows(spec.hidden);
    auto& qkv = device.rows(spec.qkv_width());
    auto& attended = device.rows(spec.query_width());
    auto& expanded = device.rows(spec.feed_forward);
    for (int layer = 0; layer < 2; ++layer) {
      prepare_for(qkv_weights);
      device->norm(hidden, norm, normed);
      device->linear(normed, qkv_weights, qkv);
      device->rope_and_cache(layer, qkv);
      prepare_for(output);
      device->attend(layer, qkv, attended);
      if (layer == 1) device->keep_output_rows(hidden, attended);
      device->add_linear(attended, output, hidden);
      prepare_for(up);
      device->norm(hidden, norm, normed);
      prepare_for(down);
      device->activated_linear(normed, &up, up, expanded);
      device->add_linear(expanded, down, hidden);
    }
    device.keep(hidden, (kRows - 1) * spec.hidden);
    device->end();
    return device.kept();
  };
  for (const float scale : {kEachTokensOwn, 0.01F})
    EXPECT_TRUE(result(scale, true) == result(scale, false)) << scale;
}

TEST(CudaFp8Matmuls, Float16OverflowsRatherThanSaturating) {
  constexpr int kColumns = 128;
  const quant::Weights integers = quant::grouped_rows(
      {.rows = 64,
       .bits = 4,
       .group_of_column = std::vector<int>(kColumns),
       .read_codes = [](int row, std::span<const int> wanted,
                        std::uint8_t* out) { std::fill_n(out, wanted.size(), row % 16); },
       .scale = [](int /*row*/, int /*group*/) { return 9.0F; },
       .release = [] {}});
  for (const quant::Weights& weights : {fp8_rows(64, kColumns, kEachTokensOwn, 1, 0.1), integers}) {
    for (const int rows : {1, 33, 300}) {
      Device device(tiny_model().spec, FloatType::F16, "cuda");
      const auto& matrix = device.load(ops::LinearWeights{{weights}});
      const Step step = step_of(rows);
      device->begin(step);
      auto& out = device.rows(64);
      device->activated_linear(device.rows(kColumns, Floats(rows * kColumns, 60000)), &matrix,
                               matrix, out);
      device.keep(out, 64);
      device->end();
      EXPECT_THAT(device.kept(), ::testing::Each(::testing::AnyOf(0, INFINITY, ::testing::IsNan())))
          << rows;
      EXPECT_THAT(device.kept(), ::testing::Contains(INFINITY));
    }
  }
}

}  // namespace
}  // namespace chaski::testing
