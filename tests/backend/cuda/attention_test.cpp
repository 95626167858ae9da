#include "base/units.h"
#include "both_devices.h"

namespace chaski::testing {
namespace {

/// The layers of a model, as attention sees them.
struct Layers {
  backend::AttentionParams params;
  ops::Positions positions;
  std::vector<int> windows = {ops::kNoWindow, ops::kNoWindow};
};

Layers layers_of(int heads, int kv_heads, int head_size, int turned) {
  return {attention_with({heads, kv_heads, head_size}),
          {model::Rope{.dimensions = turned}.frequencies()}};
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

class Attention : public OnEachTarget {
 protected:
  static void expect_attends_alike(
      const Layers& layers, const Cache& cache = {},
      const std::vector<std::vector<int>>& growth = {
          {67, 1, 15, 0}, {1, 3, 1, 130}, {1, 1, 1, 1}, {0, 0, 0, 1}, {60, 0, 1, 2}}) {
    const ops::Heads& heads = layers.params.heads;
    std::vector params(layers.windows.size(), layers.params);
    for (std::size_t layer = 0; layer < params.size(); ++layer)
      params[layer].window = layers.windows[layer];
    const auto work = [&](Device& device) {
      const auto& positions = device.load(layers.positions);
      View qkv = device.rows(heads.qkv_width()), out = device.rows(heads.query_width());
      for (int key = 0; const Step& step : steps_of(growth, cache.block_size)) {
        device.begin(step);
        qkv.rows = out.rows = step.rows();
        for (int layer = 0; layer < std::ssize(params); ++layer) {
          device.write(random_floats(step.rows() * heads.qkv_width(), ++key, 2), qkv);
          device->attend(params[layer], positions, {{0, layer}, cache.scales}, qkv, out);
          device.keep(out, heads.query_width());
        }
        device.end();
      }
    };
    // A card's sines differ in their last bits, which may move a turned key by a whole code.
    const bool turns = !layers.positions.frequencies.empty();
    expect_alike(workload_with(params), cache.type && turns ? 12 * coarse() : 12, work, cache);
  }
};
CHASKI_ON_EVERY_DEVICE(Attention);

TEST_P(Attention, LlamasGroupedHeads) {
  expect_attends_alike(layers_of(8, 2, 128, 128));
}

TEST_P(Attention, EveryHeadSize) {
  for (const int size : {12, 64, 80, 100, 256, 300, 512})
    expect_attends_alike(layers_of(2, 2, size, size));
}

TEST_P(Attention, PartlyTurnedHeadsAndAnyBlockSize) {
  expect_attends_alike(layers_of(6, 2, 12, 6), {1});
  expect_attends_alike(layers_of(7, 1, 64, 32), {5});
  Layers louder = layers_of(2, 1, 64, 64);
  louder.positions.amplitude = 1.125;
  expect_attends_alike(louder, {256});
}

TEST_P(Attention, FalconsSeventyOneHeadsShareOne) {
  expect_attends_alike(layers_of(71, 1, 64, 64), {}, {{9, 1}, {1, 33}, {1, 1}});
}

TEST_P(Attention, ALiBi) {
  Layers layers = layers_of(6, 3, 64, 0);
  layers.positions.slopes = slopes_for(6);
  expect_attends_alike(layers);
}

TEST_P(Attention, AnotherScaleAndQueriesScaledByPosition) {
  Layers layers = layers_of(4, 2, 64, 64);
  layers.params.scale = 0.07;
  layers.positions.query_scaling = {0.3, 20};
  expect_attends_alike(layers);
}

TEST_P(Attention, SinksAndCappedScoresAtEachNumberOfTokens) {
  for (const Cache& cache : {Cache(), {.type = ops::CacheType::Int8}}) {
    Layers layers = layers_of(4, 2, 64, 0);
    layers.windows = {37, ops::kNoWindow};
    layers.params.sinks = {-1, 0.5, 3, 6};
    expect_attends_alike(layers, cache, {{1}, {7}, {33}, {300}, {1}});
    layers.params.sinks.clear();
    layers.params.softcap = 1.5;
    expect_attends_alike(layers, cache, {{1}, {7}, {33}, {300}, {1}});
  }
}

TEST_P(Attention, WideHeadsBesideNarrowOnesAndABorrowedCache) {
  const std::vector params = {attention_with({4, 2, 64}), attention_with({4, 1, 512}),
                              attention_with({4, 1, 512})};
  backend::Workload workload = workload_with(params);
  workload.cache = ops::CacheLayout(std::array<ops::CacheLayout::Layer, 1>{{{{2, 64}}}});
  workload.cache.stores.push_back({1, 512});
  expect_alike(workload, 12, [&](Device& device) {
    const auto& positions =
        device.load(ops::Positions{model::Rope{.dimensions = 64}.frequencies()});
    std::vector<Step> steps = steps_of({{1}, {7}, {33}, {300}, {1}}, 16);
    // The last step finds its first block at another place.
    steps.back().copies = {{steps.back().blocks[0], 0}};
    steps.back().blocks[0] = 0;
    for (int key = 0; const Step& step : steps) {
      device.begin(step);
      for (int layer = 0; layer < 3; ++layer) {
        const ops::Heads& heads = params[layer].heads;
        const View qkv = device.rows(heads.qkv_width(),
                                     random_floats(step.rows() * heads.qkv_width(), ++key, 2));
        const View out = device.rows(heads.query_width());
        device->attend(params[layer], positions, {{0, std::min(layer, 1)}, {}, layer == 2}, qkv,
                       out);
        device.keep(out, heads.query_width());
      }
      device.end();
    }
  });
}

TEST_P(Attention, SlidingWindows) {
  for (const std::vector<int>& windows : {std::vector{1, 37}, {ops::kNoWindow, 64}}) {
    Layers layers = layers_of(4, 2, 64, 64);
    layers.windows = windows;
    expect_attends_alike(layers);
  }
}

TEST_P(Attention, ALongSequenceIsSplitBesideShortOnes) {
  expect_attends_alike(layers_of(2, 1, 64, 64), {},
                       {{590, 2, 3}, {433, 0, 0}, {1, 1, 1}, {1, 0, 0}, {5, 1, 0}});
}

TEST_P(Attention, CachesOfBytesAtEachNumberOfTokens) {
  for (const auto kind : {ops::CacheType::Int8, ops::CacheType::Fp8}) {
    for (const int turned : {0, 128}) {
      Layers layers = layers_of(2, 1, 128, turned);
      layers.windows = {ops::kNoWindow};
      expect_attends_alike(layers, {.type = kind}, {{1}, {7}, {16}, {33}, {300}, {1}});
    }
  }
}

TEST_P(Attention, CachesOfBytesWithFixedScalesThatClip) {
  const std::vector<std::vector<int>> growth = {{40, 1}, {1, 3}};
  expect_attends_alike(layers_of(4, 2, 64, 0), {16, ops::CacheType::Int8, {0.013, 0.02}}, growth);
  expect_attends_alike(layers_of(4, 2, 64, 0), {5, ops::CacheType::Fp8, {0.5, 0.004}}, growth);
}

TEST_P(Attention, CachesOfBytesAtEveryHeadSize) {
  for (const int size : {12, 72, 100, 256, 512}) {
    Layers layers = layers_of(2, 2, size, size);
    layers.windows = {ops::kNoWindow, 37};
    expect_attends_alike(layers, {.type = size < 100 ? ops::CacheType::Int8 : ops::CacheType::Fp8},
                         {{67, 1}, {1, 3}});
  }
}

TEST(CudaAttention, ACacheOfBytesKeepsTheRangeOfBfloat16) {
  const Layers layers = layers_of(1, 1, 64, 0);
  const auto result = [&](float size) {
    Device device(workload_with({layers.params}), FloatType::BF16, "cuda",
                  {16, ops::CacheType::Fp8});
    const Step step = step_of(5);
    device.begin(step);
    // Larger queries and values, and keys that are as much smaller.
    Floats values = random_floats(5 * 3 * 64, 1);
    for (int i = 0; i < std::ssize(values); ++i) values[i] *= i / 64 % 3 == 1 ? 1 / size : size;
    const View out = device.rows(64);
    device->attend(layers.params, device.load(layers.positions), {}, device.rows(3 * 64, values),
                   out);
    device.keep(out, 64);
    device.end();
    Floats scaled = device.kept();
    for (float& value : scaled) value /= size;
    return scaled;
  };
  for (const float size : {0x1p-30F, 0x1p30F}) EXPECT_EQ(result(size), result(1)) << size;
}

TEST(CudaAttention, ACacheOfBytesPassesOnANaN) {
  const Layers layers = layers_of(1, 1, 64, 0);
  for (const auto kind : {ops::CacheType::Int8, ops::CacheType::Fp8}) {
    Device device(workload_with({layers.params}), FloatType::F16, "cuda", {16, kind});
    const Step step = step_of(1);
    device.begin(step);
    Floats values = random_floats(layers.params.heads.qkv_width(), 1);
    values[70] = NAN;
    const View qkv = device.rows(layers.params.heads.qkv_width(), values);
    const View out = device.rows(64);
    device->attend(layers.params, device.load(layers.positions), {{}, {0.1, 0.1}}, qkv, out);
    device.keep(out, 64);
    device.end();
    EXPECT_TRUE(std::isnan(device.kept()[0]));
  }
}

}  // namespace
}  // namespace chaski::testing
