#include "base/units.h"
#include "both_devices.h"

namespace chaski::testing {
namespace {

model::ModelSpec spec_of(int heads, int kv_heads, int head_size, int turned) {
  return {.layers = 2,
          .hidden = 8,
          .feed_forward = 8,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .vocabulary = 8,
          .rope = {.dimensions = turned, .original_context = 2048}};
}

/// Steps in which sequence i grows by `rows[i]`. The sequences' blocks lie backwards and mixed.
std::vector<Step> steps_of(const std::vector<std::vector<int>>& growth, int block_size) {
  std::vector<Step> steps;
  std::vector<int> lengths(growth[0].size());
  for (const std::vector<int>& rows : growth) {
    Step& step = steps.emplace_back();
    for (int i = 0; i < std::ssize(rows); ++i) {
      if (rows[i] == 0) continue;
      step.chunks.push_back(
          {step.rows(), rows[i], lengths[i], static_cast<int>(step.blocks.size())});
      step.tokens.resize(step.rows() + rows[i]);
      step.outputs.push_back({.row = step.rows() - 1});
      lengths[i] += rows[i];
      for (int block = 0; block < divide_up(lengths[i], block_size); ++block)
        step.blocks.push_back(4096 / block_size - 1 - block * static_cast<int>(rows.size()) - i);
    }
  }
  return steps;
}

class Attention : public InEachType {
 protected:
  static void expect_attends_alike(
      const model::ModelSpec& spec, int block_size = 16,
      const std::vector<std::vector<int>>& growth = {
          {67, 1, 15, 0}, {1, 3, 1, 130}, {1, 1, 1, 1}, {0, 0, 0, 1}, {60, 0, 1, 2}}) {
    const auto work = [&](Device& device) {
      auto& qkv = device.rows(spec.qkv_width());
      auto& out = device.rows(spec.query_width());
      for (int key = 0; const Step& step : steps_of(growth, block_size)) {
        device->begin(step);
        for (int layer = 0; layer < spec.layers; ++layer) {
          device->write(random_floats(step.rows() * spec.qkv_width(), ++key, 2), qkv);
          device->rope_and_cache(layer, qkv);
          device->attend(layer, qkv, out);
          device.keep(out, step.rows() * spec.query_width());
        }
        device->end();
      }
    };
    expect_alike(spec, 12, work, block_size);
  }
};
CHASKI_IN_EACH_TYPE(Attention);

TEST_P(Attention, LlamasGroupedHeads) {
  expect_attends_alike(spec_of(8, 2, 128, 128));
}

TEST_P(Attention, EveryHeadSize) {
  for (const int size : {12, 64, 80, 100, 256}) expect_attends_alike(spec_of(2, 2, size, size));
}

TEST_P(Attention, PartlyTurnedHeadsAndAnyBlockSize) {
  expect_attends_alike(spec_of(6, 2, 12, 6), 1);
  expect_attends_alike(spec_of(7, 1, 64, 32), 5);
  model::ModelSpec louder = spec_of(2, 1, 64, 64);
  louder.rope.amplitude = 1.125;
  expect_attends_alike(louder, 256);
}

TEST_P(Attention, FalconsSeventyOneHeadsShareOne) {
  expect_attends_alike(spec_of(71, 1, 64, 64), 16, {{9, 1}, {1, 33}, {1, 1}});
}

TEST_P(Attention, ALiBi) {
  model::ModelSpec spec = spec_of(6, 3, 64, 0);
  spec.use_alibi();
  expect_attends_alike(spec);
}

TEST_P(Attention, SlidingWindows) {
  for (const std::vector<int>& windows : {std::vector{1, 37}, {model::kNoWindow, 64}}) {
    model::ModelSpec spec = spec_of(4, 2, 64, 64);
    spec.windows = windows;
    expect_attends_alike(spec);
  }
}

TEST_P(Attention, ALongSequenceIsSplitBesideShortOnes) {
  expect_attends_alike(spec_of(2, 1, 64, 64), 16,
                       {{590, 2, 3}, {433, 0, 0}, {1, 1, 1}, {1, 0, 0}, {5, 1, 0}});
}

}  // namespace
}  // namespace chaski::testing
