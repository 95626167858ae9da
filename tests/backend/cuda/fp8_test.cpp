#include "backend/cuda/matmul/dispatcher.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "both_devices.h"
#include "quant/grouped_rows.h"
#include "support/scoped_variable.h"

namespace chaski::testing {
namespace {

using Fp8Matmuls = OnEachTarget;
CHASKI_ON_A_CARD(Fp8Matmuls);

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
        device.begin(step);
        const View in = device.rows(kColumns, inputs_for(device, rows, kColumns, scale));
        const View out = device.rows(kOutputs);
        const View residual =
            device.rows(kOutputs, random_floats(rows * kOutputs, 3), Precision::Residual);
        is_gated ? device->activated_linear(in, &gate, up, ops::Activation::Silu, out)
                 : device->linear(in, up, out);
        device->add_linear(in, gate, residual);
        device.keep(out, kOutputs);
        device.keep(residual, kOutputs);
        device.end();
      }
    };
    expect_alike(workload_with(), 3 * coarse(), [&](Device& device) { work(false, device); });
    expect_alike(workload_with(), 8 * coarse(), [&](Device& device) { work(true, device); });
  }
}

TEST_P(Fp8Matmuls, TakeAGateAndItsUpAsOneOnAnyCard) {
  constexpr int kColumns = 352, kOutputs = 2100;
  // The simulated Hopper takes scales inside its library, and Ada does not.
  for (const char* capability : {"89", "90"}) {
    const ScopedVariable card("SIMULATED_GPU_CAPABILITY", capability);
    for (const auto activation : {ops::Activation::Silu, ops::Activation::TanhGelu}) {
      expect_alike(workload_with(), 8 * coarse(), [&](Device& device) {
        auto& gate =
            device.load(ops::LinearWeights{{fp8_rows(kOutputs, kColumns, kEachTokensOwn, 1)}});
        auto& up =
            device.load(ops::LinearWeights{{fp8_rows(kOutputs, kColumns, kEachTokensOwn, 5000)}});
        device.device().pair_up(gate, up);
        for (const int rows : {1, 33}) {
          const Step step = step_of(rows);
          device.begin(step);
          const View in = device.rows(kColumns, inputs_for(device, rows, kColumns, kEachTokensOwn));
          const View out = device.rows(kOutputs);
          const View residual =
              device.rows(kOutputs, random_floats(rows * kOutputs, 3), Precision::Residual);
          device->activated_linear(in, &gate, up, activation, out);
          device->add_linear(in, up, residual);
          device.keep(out, kOutputs);
          device.keep(residual, kOutputs);
          device.end();
        }
      });
    }
  }
}

TEST_P(Fp8Matmuls, GetTheSameInputsFromTheOperationBefore) {
  constexpr int kRows = 40;
  constexpr int kHidden = 72, kWidth = 2100;
  const backend::AttentionParams attention = attention_with({4, 2, 64});
  const ops::Heads& heads = attention.heads;
  const auto result = [&](float scale, bool names_consumers) {
    Device device(workload_with({attention, attention}), type(), "cuda");
    const auto& qkv_weights = device.load(fp8_linear(heads.qkv_width(), kHidden, scale, 1));
    const auto& output = device.load(fp8_linear(kHidden, heads.query_width(), 2 * scale, 1000));
    const auto& up = device.load(fp8_linear(kWidth, kHidden, scale, 2000));
    const auto& down = device.load(fp8_linear(kHidden, kWidth, 3 * scale, 5000));
    const auto& norm = device.load(ops::NormWeights{random_floats(kHidden, 1)});
    const auto& rope = device.load(ops::Positions{model::Rope{.dimensions = 64}.frequencies()});
    const auto feeding = [&](const backend::Matrix& weights, View view) {
      if (names_consumers) view.consumer = &weights;
      return view;
    };
    Step step = step_of(kRows);
    for (int row = 1; row < kRows; ++row) step.outputs.push_back({.row = row});
    device.begin(step);
    View hidden = device.rows(kHidden, random_floats(kRows * kHidden, 2), Precision::Residual);
    View normed = device.rows(kHidden), qkv = device.rows(heads.qkv_width());
    View attended = device.rows(heads.query_width()), expanded = device.rows(kWidth);
    for (int layer = 0; layer < 2; ++layer) {
      device->norm(hidden, norm, feeding(qkv_weights, normed));
      device->linear(normed, qkv_weights, qkv);
      device->attend(attention, rope, {{0, layer}}, qkv, feeding(output, attended));
      if (layer == 1) {
        for (const View kept : {hidden, attended}) device->keep_output_rows(kept);
        for (View* view : {&hidden, &normed, &attended, &expanded}) view->rows = kRows - 1;
      }
      device->add_linear(attended, output, hidden);
      device->norm(hidden, norm, feeding(up, normed));
      device->activated_linear(normed, &up, up, ops::Activation::Silu, feeding(down, expanded));
      device->add_linear(expanded, down, hidden);
    }
    device.keep(hidden, kHidden);
    device.end();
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
      Device device(workload_with(), FloatType::F16, "cuda");
      const auto& matrix = device.load(ops::LinearWeights{{weights}});
      const Step step = step_of(rows);
      device.begin(step);
      const View out = device.rows(64);
      device->activated_linear(device.rows(kColumns, Floats(rows * kColumns, 60000)), &matrix,
                               matrix, ops::Activation::Silu, out);
      device.keep(out, 64);
      device.end();
      EXPECT_THAT(device.kept(), ::testing::Each(::testing::AnyOf(0, INFINITY, ::testing::IsNan())))
          << rows;
      EXPECT_THAT(device.kept(), ::testing::Contains(INFINITY));
    }
  }
}

}  // namespace
}  // namespace chaski::testing
