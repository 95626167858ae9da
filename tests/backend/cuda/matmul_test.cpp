#include "backend/cuda/matmul/tuner.h"
#include "backend/cuda/runtime/device_memory.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "both_devices.h"
#include "support/scoped_variable.h"

namespace chaski::testing {
namespace {

using Matmuls = OnEachTarget;
CHASKI_ON_EVERY_DEVICE(Matmuls);

constexpr std::array kTokenCounts = {1, 3, 8, 9, 16, 17, 45};
constexpr int kOutputs = 83;

ops::LinearWeights random_linear(int columns, FloatType type, std::uint64_t key, bool has_bias) {
  return linear_of(random_floats(kOutputs * columns, key, 0.0625), columns, type,
                   random_floats(has_bias ? kOutputs : 0, key + 1));
}

TEST_P(Matmuls, ReplaceOrAddAtAnyWidth) {
  for (const int columns : {5, 72, 640, 2200}) {
    expect_alike(workload_with(), 2.5, [&](Device& device) {
      const auto& weights = device.load(random_linear(columns, type(), 1, columns < 100));
      for (const int rows : kTokenCounts) {
        const Step step = step_of(rows);
        device.begin(step);
        const View in = device.rows(columns, random_floats(rows * columns, rows));
        const View out = device.rows(kOutputs);
        const View residual =
            device.rows(kOutputs, random_floats(rows * kOutputs, 3), Precision::Residual);
        device->linear(in, weights, out);
        device->add_linear(in, weights, residual);
        device.keep(out, kOutputs);
        device.keep(residual, kOutputs);
        device.end();
      }
    });
  }
}

TEST_P(Matmuls, EndInEachActivation) {
  using enum ops::Activation;
  constexpr int kColumns = 1100;
  for (const auto& kind :
       {std::pair(Silu, true), {Gelu, false}, {TanhGelu, false}, {TanhGelu, true}}) {
    expect_alike(workload_with(), 6, [&](Device& device) {
      const auto& up = device.load(random_linear(kColumns, type(), 1, true));
      const auto& gate = device.load(random_linear(kColumns, type(), 5, true));
      for (const int rows : kTokenCounts) {
        const Step step = step_of(rows);
        device.begin(step);
        const View out = device.rows(kOutputs);
        device->activated_linear(device.rows(kColumns, random_floats(rows * kColumns, rows)),
                                 kind.second ? &gate : nullptr, up, kind.first, out);
        device.keep(out, kOutputs);
        device.end();
      }
    });
  }
}

TEST_P(Matmuls, TakeStackedSegmentsOfAnyFloatTypeOrDrawnOnTheDevice) {
  const ops::LinearWeights stacked{{random_linear(70, FloatType::F32, 1, false).segments[0],
                                    quant::random_rows(9, 70, quant::format_of(type()), 7),
                                    random_linear(70, FloatType::BF16, 2, false).segments[0]}};
  expect_alike(workload_with(), 1.1, [&](Device& device) {
    const Step step = step_of(2);
    device.begin(step);
    const View out = device.rows(2 * kOutputs + 9);
    device->linear(device.rows(70, random_floats(140, 4)), device.load(stacked), out);
    device.keep(out, 2 * kOutputs + 9);
    device.end();
  });
}

TEST_P(Matmuls, ReadTheResidualStream) {
  expect_alike(workload_with(), 2.5, [&](Device& device) {
    const auto& weights = device.load(random_linear(72, type(), 1, true));
    for (const int rows : {1, 33}) {
      const Step step = step_of(rows);
      device.begin(step);
      const View out = device.rows(kOutputs);
      device->linear(device.rows(72, random_floats(rows * 72, rows), Precision::Residual), weights,
                     out);
      device.keep(out, kOutputs);
      device.end();
    }
  });
}

TEST_P(Matmuls, AddEachRowsOwnAdapter) {
  constexpr int kColumns = 2200;
  backend::Workload workload = workload_with();
  workload.adapted_matmuls = 1;
  expect_alike(workload, 1.5, [&](Device& device) {
    for (int slot = 0; const int rank : {15, 0, 2}) {
      const ops::LowRank adapter{rank, kColumns, kOutputs,
                                 random_floats(rank * kColumns, slot, 0.0625),
                                 random_floats(rank * kOutputs, 9 + slot)};
      device.device().upload_adapter(slot++, {&adapter, 1});
    }
    for (const int rows : {1, 7, 33, 300}) {
      Step step = step_of(rows);
      step.chunks.clear();
      for (int row = 0; row < rows; row += step.chunks.back().rows) {
        const int count = std::min(rows - row, 1 + row % 11);
        step.chunks.push_back(
            {row, count, 0, 0, static_cast<int>((step.chunks.size() + 1) % 4) - 1});
      }
      device.begin(step);
      const View out = device.rows(kOutputs, random_floats(rows * kOutputs, 1));
      device->add_low_rank(device.rows(kColumns, random_floats(rows * kColumns, rows)), 0, out);
      device.keep(out, kOutputs);
      device.end();
    }
  });
}

TEST(CudaMatmuls, Float16OverflowsRatherThanSaturating) {
  for (const int rows : {1, 20}) {
    Device device(workload_with(), FloatType::F16, "cuda");
    const Step step = step_of(rows);
    device.begin(step);
    const auto all = [&](float weight) {
      return &device.load(linear_of(Floats(512 * 8, weight), 8, FloatType::F16));
    };
    const View in = device.rows(8, Floats(rows * 8, 300));
    const View out = device.rows(512);
    for (const float gate : {-300.0F, 300.0F}) {
      device->activated_linear(in, all(gate), *all(300), ops::Activation::Silu, out);
      device.keep(out, 512);
    }
    device.end();
    // A gate that overflows before its activation gives NaN.
    EXPECT_TRUE(device.kept().front() == 0 || std::isnan(device.kept().front()));
    EXPECT_EQ(device.kept().back(), INFINITY);
  }
}

TEST(CudaMatmuls, TuningChangesNoBit) {
  namespace cuda = backend::cuda;
  constexpr int kSize = 256;
  const ScopedVariable algorithms("SIMULATED_GPU_ALGORITHMS", "3");
  const std::unique_ptr<cuda::Gpu> gpu = cuda::open_gpu();
  const cuda::DeviceRows factor(*gpu, kSize, kSize, FloatType::BF16);
  const cuda::DeviceRows out(*gpu, kSize, kSize, FloatType::BF16);
  gpu->launch(cuda::DrawWeights{kSize, kSize, {1}, factor.rows});
  const cuda::DenseMatmul matmul{kSize, factor.rows, factor.rows, out.rows, false};
  cuda::Tuner tuner(*gpu);
  const auto result = [&] {
    gpu->multiply(matmul, tuner.algorithm_for(matmul));
    Floats values(kSize * kSize);
    read_rows(*gpu, out, values);
    return values;
  };
  const Floats before = result();
  tuner.tune(matmul);
  EXPECT_TRUE(result() == before);
  if (gpu->card().name == "Simulated GPU") {
    EXPECT_EQ(tuner.algorithm_for(matmul), 1);
  }
}

}  // namespace
}  // namespace chaski::testing
