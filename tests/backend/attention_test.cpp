#include "backend/cpu/attention/attention.h"

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "support/kernel_paths.h"
#include "support/workload.h"

namespace chaski::backend::cpu {
namespace {

using ops::CacheType;

constexpr int kTokens = 150;

float qkv_value(int position, int column) {
  return static_cast<float>(3 * random_fraction(position, column) - 1.5);
}

struct Variant {
  AttentionParams params;
  ops::Positions positions;
  int tokens = kTokens;
  float (*value)(int position, int column) = qkv_value;
};

std::vector<Variant> variants() {
  using testing::attention_with;
  return {{attention_with({4, 2, 64})},
          {attention_with({3, 3, 10})},
          {attention_with({7, 1, 100})},
          {attention_with({6, 2, 20}, 37), {.slopes = testing::slopes_for(6)}},
          {{.heads = {4, 2, 16}, .window = 20, .scale = 0.3, .sinks = {-1, 0, 2, 9}}},
          {{.heads = {4, 1, 32}, .window = 70, .scale = 0.3, .softcap = 1.5},
           {.query_scaling = {0.1, 40}}}};
}

/// Feeds one sequence in chunks, through blocks that are in reverse order.
std::vector<float> attend(const Kernels& kernels, const Variant& variant, CacheType type, int chunk,
                          int block_size, int threads = 2) {
  const ops::Heads& heads = variant.params.heads;
  ThreadPool pool(threads);
  std::vector<int> blocks(divide_up(variant.tokens, block_size));
  std::iota(blocks.rbegin(), blocks.rend(), 0);
  Workload workload = testing::workload_with({variant.params});
  workload.cache_type = type;
  PagedAttention attention(kernels, pool, workload, {chunk, block_size}, std::ssize(blocks));
  const RopeTables rope(variant.positions, chunk);
  FloatRows qkv(chunk, heads.qkv_width());
  FloatRows out(chunk, heads.query_width());
  std::vector<float> outputs;
  for (int first = 0; first < variant.tokens; first += chunk) {
    const int rows = std::min(chunk, variant.tokens - first);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < heads.qkv_width(); ++i) qkv.row(row)[i] = variant.value(first + row, i);
    }
    const int hidden_blocks = std::max(0, first + 1 - variant.params.window) / block_size;
    std::fill_n(blocks.begin(), hidden_blocks, Step::kNoBlock);
    const Step step{std::vector<TokenId>(rows), {{0, rows, first, 0}}, blocks};
    attention.begin(step);
    attention.attend(variant.params, rope, {}, qkv, out);
    for (int row = 0; row < rows; ++row) {
      outputs.insert(outputs.end(), out.row(row), out.row(row) + heads.query_width());
    }
  }
  return outputs;
}

std::vector<double> plain_attention(const Variant& variant, int position, int head) {
  const AttentionParams& params = variant.params;
  const ops::Heads& heads = params.heads;
  const ops::Positions& positions = variant.positions;
  const int key = heads.query_width() + head / heads.group() * heads.size;
  std::vector<double> output(heads.size);
  const double slope = positions.slopes.empty() ? 0 : positions.slopes[head];
  const int periods = position / positions.query_scaling.period;
  const double factor = params.scale * (1 + positions.query_scaling.beta * std::log(1 + periods));
  double total = params.sinks.empty() ? 0 : std::exp(params.sinks[head]);
  for (int seen = std::max(0, position - params.window + 1); seen <= position; ++seen) {
    double score = 0;
    for (int i = 0; i < heads.size; ++i) {
      score +=
          factor * variant.value(position, head * heads.size + i) * variant.value(seen, key + i);
    }
    if (params.softcap != 0) score = params.softcap * std::tanh(score / params.softcap);
    const double weight = std::exp(score + slope * (seen - position));
    total += weight;
    for (int i = 0; i < heads.size; ++i) {
      output[i] += weight * variant.value(seen, key + heads.kv_width() + i);
    }
  }
  for (double& value : output) value /= total;
  return output;
}

void expect_plain_attention(const std::vector<float>& got, const Variant& variant,
                            const std::vector<int>& positions, double error) {
  const ops::Heads& heads = variant.params.heads;
  for (const int position : positions) {
    for (int head = 0; head < heads.queries; ++head) {
      const float* own = &got[position * heads.query_width() + head * heads.size];
      for (const double expected : plain_attention(variant, position, head))
        ASSERT_NEAR(*own++, expected, error) << "at " << position;
    }
  }
}

/// The types of cache that `kernels` take, each with the error that it may cause.
std::vector<std::pair<CacheType, double>> cache_types(const Kernels& kernels) {
  using enum CacheType;
  std::vector<std::pair<CacheType, double>> types = {
      {F32, 1e-5}, {F16, 3e-3}, {BF16, 2e-2}, {Int8, 2e-2}, {Fp8, 0.12}};
  if (kernels.multiplies_int16) types.emplace_back(Int16, 1e-3);
  return types;
}

using Attention = testing::OnEachPath;
CHASKI_ON_EACH_PATH(Attention);

TEST_P(Attention, MatchesThePlainDefinition) {
  for (const Variant& variant : variants()) {
    for (const auto& [type, error] : cache_types(kernels())) {
      SCOPED_TRACE(name_of(type));
      expect_plain_attention(attend(kernels(), variant, type, 100, 16), variant,
                             {0, 1, 63, 64, 99, 100, 149}, error);
    }
  }
}

TEST_P(Attention, HasTheSameBitsForAnyChunksAndBlocks) {
  for (const Variant& variant : variants()) {
    for (const auto& [type, error] : cache_types(kernels())) {
      const std::vector<float> whole = attend(kernels(), variant, type, kTokens, 16);
      for (const auto& [chunk, block_size] :
           {std::pair(1, 16), {7, 1}, {64, 5}, {33, 128}, {1, 3}}) {
        EXPECT_EQ(attend(kernels(), variant, type, chunk, block_size), whole) << chunk;
      }
    }
  }
}

TEST_P(Attention, MergesSegmentsToTheSameBitsOnAnyThreads) {
  constexpr int kLong = 2 * kSegmentSlots + 40;
  const CacheType type = kernels().multiplies_int16 ? CacheType::Int16 : CacheType::F32;
  for (const Variant& variant :
       {Variant{testing::attention_with({1, 1, 16}), {}, kLong},
        Variant{{.heads = {2, 1, 16}, .window = 90, .scale = 0.3, .sinks = {0, 2}}, {}, kLong}}) {
    const std::vector<float> alone = attend(kernels(), variant, type, 500, 16, 1);
    expect_plain_attention(alone, variant, {1023, 1024, 1112, 1113, kLong - 1}, 1e-3);
    for (const int chunk : {5, 130})
      EXPECT_EQ(attend(kernels(), variant, type, chunk, 16, 3), alone) << chunk;
  }
}

TEST_P(Attention, FollowsScoresThatKeepRising) {
  const CacheType type = kernels().multiplies_int16 ? CacheType::Int16 : CacheType::F32;
  // From one tile to the next they rise by less than a peak's slack, and by more.
  for (const float slope : {0.05F, 0.08F, 0.5F}) {
    const Variant variant{testing::attention_with({1, 1, 16}), {.slopes = {slope}}, 600};
    const std::vector<float> whole = attend(kernels(), variant, type, 600, 16);
    expect_plain_attention(whole, variant, {127, 128, 191, 255, 383, 599}, 1e-3);
    EXPECT_EQ(attend(kernels(), variant, type, 7, 16), whole);
  }
}

TEST_P(Attention, HoldsAlignedAndTinyHeadsInInt16) {
  if (!kernels().multiplies_int16) GTEST_SKIP() << "this path has no cache of int16";
  // Equal keys, queries and values make the largest integer sums that there can be.
  Variant variant{testing::attention_with({1, 1, ops::kMaxHeadSize})};
  variant.value = [](int position, int /*column*/) { return position % 50 == 7 ? -0.9F : 1.0F; };
  expect_plain_attention(attend(kernels(), variant, CacheType::Int16, 100, 16), variant,
                         {0, 7, 63, 149}, 1e-3);
  // The first token takes nearly all the weight and has no value, as in real models.
  variant.params = testing::attention_with({1, 1, 16});
  variant.value = [](int position, int column) {
    if (column < 16) return 1.0F;
    if (column < 32) return position == 0 ? 4.0F : 0.0F;
    return position == 0 ? 0 : 1e5F * qkv_value(position, column);
  };
  expect_plain_attention(attend(kernels(), variant, CacheType::Int16, 100, 16), variant,
                         {0, 1, 63, 149}, 1e-3);
}

}  // namespace
}  // namespace chaski::backend::cpu
