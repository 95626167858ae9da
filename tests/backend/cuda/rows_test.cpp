#include "both_devices.h"

namespace chaski::testing {
namespace {

using RowKernels = InEachType;
CHASKI_IN_EACH_TYPE(RowKernels);

ops::NormWeights random_norm(int size, bool has_bias, std::uint64_t key = 1) {
  return {random_floats(size, key), random_floats(has_bias ? size : 0, key + 1)};
}

TEST_P(RowKernels, NormsReplaceAddAndWorkInPlace) {
  constexpr int kRows = 5;
  for (const int size : {7, 72, 1024, 4544}) {
    for (const bool has_bias : {false, true}) {
      expect_alike(tiny_model().spec, 1.1, [&](Device& device) {
        const Step step = step_of(kRows);
        device->begin(step);
        const auto& norm = device.load(random_norm(size, has_bias));
        Floats values = random_floats(kRows * size, 3, 4);
        for (float& value : values) value += 2;
        auto& residual = device.rows(size, values, Role::Residual);
        auto& out = device.rows(size);
        device->norm(residual, norm, out);
        device.keep(out, kRows * size);
        device->norm(residual, norm, residual);
        device->add_norm(device.rows(size, random_floats(kRows * size, 4)), norm, residual);
        device.keep(residual, kRows * size);
        device->end();
      });
    }
  }
}

TEST_P(RowKernels, NormsOfHeadsLeaveTheValuesAlone) {
  for (const int size : {20, 128}) {
    const model::ModelSpec spec{.layers = 1,
                                .hidden = 8,
                                .feed_forward = 8,
                                .heads = 6,
                                .kv_heads = 3,
                                .head_size = size,
                                .vocabulary = 8};
    expect_alike(spec, 1.1, [&](Device& device) {
      const Step step = step_of(3);
      device->begin(step);
      auto& qkv = device.rows(spec.qkv_width(), random_floats(3 * spec.qkv_width(), 1));
      device->norm_heads(device.load(random_norm(size, false)),
                         device.load(random_norm(size, false, 5)), qkv);
      device.keep(qkv, 3 * spec.qkv_width());
      device->end();
    });
  }
}

TEST_P(RowKernels, EmbedAndKeepTheRowsWithOutputs) {
  constexpr int kSize = 2100;
  Step step = step_of(70);
  step.tokens = random_tokens(70, 1);
  for (int row = 1; row < 70; row += 1 + row % 3) step.outputs.push_back({.row = row});
  expect_alike(tiny_model().spec, 0, [&](Device& device) {
    device->begin(step);
    auto& residual = device.rows(kSize, {}, Role::Residual);
    auto& other = device.rows(9, random_floats(70 * 9, 2));
    device->embed(device.load(linear_of(random_floats(256 * kSize, 1), kSize, type())), residual);
    device.keep(residual, 70 * kSize);
    device->keep_output_rows(residual, other);
    device.keep(residual, step.outputs.size() * kSize);
    device.keep(other, step.outputs.size() * 9);
    device->end();
  });
}

}  // namespace
}  // namespace chaski::testing
