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
      const model::ModelSpec& spec, const Cache& cache = {},
      const std::vector<std::vector<int>>& growth = {
          {67, 1, 15, 0}, {1, 3, 1, 130}, {1, 1, 1, 1}, {0, 0, 0, 1}, {60, 0, 1, 2}}) {
    const auto work = [&](Device& device) {
      auto& qkv = device.rows(spec.qkv_width());
      auto& out = device.rows(spec.query_width());
      for (int key = 0; const Step& step : steps_of(growth, cache.block_size)) {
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
    // A card's sines differ in their last bits, which may move a turned key by a whole code.
    expect_alike(spec, cache.type && spec.rope.dimensions > 0 ? 12 * coarse() : 12, work, cache);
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
  expect_attends_alike(spec_of(6, 2, 12, 6), {1});
  expect_attends_alike(spec_of(7, 1, 64, 32), {5});
  model::ModelSpec louder = spec_of(2, 1, 64, 64);
  louder.rope.amplitude = 1.125;
  expect_attends_alike(louder, {256});
}

TEST_P(Attention, FalconsSeventyOneHeadsShareOne) {
  expect_attends_alike(spec_of(71, 1, 64, 64), {}, {{9, 1}, {1, 33}, {1, 1}});
}

TEST_P(Attention, ALiBi) {
  model::ModelSpec spec = spec_of(6, 3, 64, 0);
  spec.use_alibi();
  expect_attends_alike(spec);
}

TEST_P(Attention, SlidingWindows) {
  for (const std::vector<int>& windows : {std::vector{1, 37}, {ops::kNoWindow, 64}}) {
    model::ModelSpec spec = spec_of(4, 2, 64, 64);
    spec.windows = windows;
    expect_attends_alike(spec);
  }
}

TEST_P(Attention, ALongSequenceIsSplitBesideShortOnes) {
  expect_attends_alike(spec_of(2, 1, 64, 64), {},
                       {{590, 2, 3}, {433, 0, 0}, {1, 1, 1}, {1, 0, 0}, {5, 1, 0}});
}

TEST_P(Attention, CachesOfBytesAtEachNumberOfTokens) {
  for (const auto kind : {ops::CacheType::Int8, ops::CacheType::Fp8}) {
    for (const int turned : {0, 128}) {
      model::ModelSpec spec = spec_of(2, 1, 128, turned);
      spec.layers = 1;
      expect_attends_alike(spec, {.type = kind}, {{1}, {7}, {16}, {33}, {300}, {1}});
    }
  }
}

TEST_P(Attention, CachesOfBytesWithFixedScalesThatClip) {
  const std::vector<std::vector<int>> growth = {{40, 1}, {1, 3}};
  expect_attends_alike(spec_of(4, 2, 64, 0), {16, ops::CacheType::Int8, {0.013, 0.02}}, growth);
  expect_attends_alike(spec_of(4, 2, 64, 0), {5, ops::CacheType::Fp8, {0.5, 0.004}}, growth);
}

TEST_P(Attention, CachesOfBytesAtEveryHeadSize) {
  for (const int size : {12, 72, 100, 256}) {
    model::ModelSpec spec = spec_of(2, 2, size, size);
    spec.windows = {ops::kNoWindow, 37};
    expect_attends_alike(spec, {.type = size < 100 ? ops::CacheType::Int8 : ops::CacheType::Fp8},
                         {{67, 1}, {1, 3}});
  }
}

TEST(CudaAttention, ACacheOfBytesPassesOnANaN) {
  const model::ModelSpec spec = spec_of(1, 1, 64, 0);
  for (const auto kind : {ops::CacheType::Int8, ops::CacheType::Fp8}) {
    Device device(spec, FloatType::F16, "cuda", {16, kind, {0.1, 0.1}});
    const Step step = step_of(1);
    device->begin(step);
    Floats values = random_floats(spec.qkv_width(), 1);
    values[70] = NAN;
    auto& qkv = device.rows(spec.qkv_width(), values);
    auto& out = device.rows(64);
    device->rope_and_cache(0, qkv);
    device->attend(0, qkv, out);
    device.keep(out, 64);
    device->end();
    EXPECT_TRUE(std::isnan(device.kept()[0]));
  }
}

}  // namespace
}  // namespace chaski::testing
