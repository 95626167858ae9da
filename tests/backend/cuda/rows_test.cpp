#include "both_devices.h"

namespace chaski::testing {
namespace {

using RowKernels = OnEachTarget;
CHASKI_ON_EVERY_DEVICE(RowKernels);

ops::NormWeights random_norm(int size, bool has_bias, std::uint64_t key = 1) {
  return {random_floats(size, key), random_floats(has_bias ? size : 0, key + 1)};
}

TEST_P(RowKernels, NormsReplaceAddAndWorkInPlace) {
  constexpr int kRows = 5;
  for (const int size : {7, 72, 1024, 4544}) {
    for (const bool has_bias : {false, true}) {
      expect_alike(workload_with(), 1.1, [&](Device& device) {
        const Step step = step_of(kRows);
        device.begin(step);
        const auto& norm = device.load(random_norm(size, has_bias));
        Floats values = random_floats(kRows * size, 3, 4);
        for (float& value : values) value += 2;
        const View residual = device.rows(size, values, Precision::Residual);
        const View out = device.rows(size);
        device->norm(residual, norm, out);
        device.keep(out, size);
        device->norm(residual, norm, residual);
        device->add_norm(device.rows(size, random_floats(kRows * size, 4)), norm, residual);
        device.keep(residual, size);
        device.end();
      });
    }
  }
}

TEST_P(RowKernels, NormsOfHeadsLeaveTheValuesAlone) {
  for (const int size : {20, 128}) {
    const ops::Heads heads{6, 3, size};
    expect_alike(workload_with(), 1.1, [&](Device& device) {
      const Step step = step_of(3);
      device.begin(step);
      const View qkv = device.rows(heads.qkv_width(), random_floats(3 * heads.qkv_width(), 1));
      device->norm_heads(heads, device.load(random_norm(size, false)),
                         device.load(random_norm(size, false, 5)), qkv);
      device.keep(qkv, heads.qkv_width());
      device.end();
    });
  }
}

TEST_P(RowKernels, ScaleAndAddWithAFactor) {
  constexpr int kRows = 3, kSize = 2100;
  expect_alike(workload_with(), 0.01, [&](Device& device) {
    const Step step = step_of(kRows);
    device.begin(step);
    const View residual = device.rows(kSize, random_floats(kRows * kSize, 1), Precision::Residual);
    device->scale(12, residual);
    device->add(device.rows(kSize, random_floats(kRows * kSize, 2)), 0.22, residual);
    device.keep(residual, kSize);
    device.end();
  });
}

TEST_P(RowKernels, CopyGateAndNormaliseColumnsAnywhere) {
  for (const auto& [first, size] : {std::pair(64, 128), {21, 50}}) {
    for (const int rows : {1, 7, 33, 300}) {
      expect_alike(workload_with(), 2.5, [&, first = first, size = size](Device& device) {
        const int width = first + 2 * size;
        const Step step = step_of(rows);
        device.begin(step);
        const View wide = device.rows(width, random_floats(rows * width, 1, 4));
        const View part = device.rows(size);
        device->copy_columns(wide, first, part);
        device.keep(part, size);
        device->gate_by_columns(wide, first + size, part);
        device->write_columns(part, 0, wide);
        device.keep(wide, width);
        device->norm_runs(device.load(random_norm(size / 2, false)), size, 2, wide);
        device.keep(wide, width);
        device.end();
      });
    }
  }
}

TEST_P(RowKernels, AFailedRowSpoilsNoLaterOneThatIsCopiedToItsPlace) {
  constexpr int kSize = 20;
  expect_alike(workload_with(), 3, [&](Device& device) {
    const auto& weights = device.load(linear_of(random_floats(kSize * kSize, 1), kSize, type()));
    const Step step = step_of(1);
    device.begin(step);
    const View in = device.rows(kSize), gates = device.rows(kSize), gated = device.rows(kSize),
               out = device.rows(kSize);
    for (const Floats& values : {Floats(kSize, NAN), random_floats(kSize, 2)}) {
      device.write(values, in);
      device->linear(in, weights, gates);
      device->copy_columns(in, 0, gated);
      device->activate(ops::Activation::Silu, &gates, gated);
      device->linear(gated, weights, out);
    }
    device.keep(out, kSize);
    device.end();
  });
}

TEST_P(RowKernels, EmbedAndKeepTheRowsWithOutputs) {
  constexpr int kSize = 2100;
  Step step = step_of(70);
  step.tokens = random_tokens(70, 1);
  for (int row = 1; row < 70; row += 1 + row % 3) step.outputs.push_back({.row = row});
  expect_alike(workload_with(), 0, [&](Device& device) {
    device.begin(step);
    const View residual = device.rows(kSize, {}, Precision::Residual);
    const View other = device.rows(9, random_floats(70 * 9, 2));
    device->embed(device.load(linear_of(random_floats(256 * kSize, 1), kSize, type())), {0, 256},
                  residual);
    device.keep(residual, kSize);
    const auto kept = static_cast<int>(step.outputs.size());
    for (const View rows : {residual, other}) device->keep_output_rows(rows);
    device.keep({residual.buffer, kept}, kSize);
    device.keep({other.buffer, kept}, 9);
    device.end();
  });
}

}  // namespace
}  // namespace chaski::testing
