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

struct Variant {
  AttentionParams params;
  ops::Positions positions;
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

float qkv_value(int position, int column) {
  return static_cast<float>(3 * random_fraction(position, column) - 1.5);
}

/// Feeds one sequence in chunks, through blocks that are in reverse order.
std::vector<float> attend(const Kernels& kernels, const Variant& variant, CacheType type, int chunk,
                          int block_size) {
  const ops::Heads& heads = variant.params.heads;
  ThreadPool pool(2);
  std::vector<int> blocks(divide_up(kTokens, block_size));
  std::iota(blocks.rbegin(), blocks.rend(), 0);
  Workload workload = testing::workload_with({variant.params});
  workload.cache_type = type;
  PagedAttention attention(kernels, pool, workload, {chunk, block_size}, std::ssize(blocks));
  const RopeTables rope(variant.positions, chunk);
  FloatRows qkv(chunk, heads.qkv_width());
  FloatRows out(chunk, heads.query_width());
  std::vector<float> outputs;
  for (int first = 0; first < kTokens; first += chunk) {
    const int rows = std::min(chunk, kTokens - first);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < heads.qkv_width(); ++i) qkv.row(row)[i] = qkv_value(first + row, i);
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
      score += factor * qkv_value(position, head * heads.size + i) * qkv_value(seen, key + i);
    }
    if (params.softcap != 0) score = params.softcap * std::tanh(score / params.softcap);
    const double weight = std::exp(score + slope * (seen - position));
    total += weight;
    for (int i = 0; i < heads.size; ++i) {
      output[i] += weight * qkv_value(seen, key + heads.kv_width() + i);
    }
  }
  for (double& value : output) value /= total;
  return output;
}

using Attention = testing::OnEachPath;
CHASKI_ON_EACH_PATH(Attention);

TEST_P(Attention, MatchesThePlainDefinition) {
  using enum CacheType;
  for (const Variant& variant : variants()) {
    for (const auto& [type, error] :
         {std::pair(F32, 1e-5), {F16, 3e-3}, {BF16, 2e-2}, {Int8, 2e-2}, {Fp8, 0.12}}) {
      const std::vector<float> got = attend(kernels(), variant, type, 100, 16);
      for (const int position : {0, 1, 63, 64, 99, 100, 149}) {
        for (int head = 0; head < variant.params.heads.queries; ++head) {
          const float* own = &got[position * variant.params.heads.query_width() +
                                  head * variant.params.heads.size];
          for (const double expected : plain_attention(variant, position, head)) {
            ASSERT_NEAR(*own++, expected, error) << name_of(type) << " at " << position;
          }
        }
      }
    }
  }
}

TEST_P(Attention, HasTheSameBitsForAnyChunksAndBlocks) {
  for (const Variant& variant : variants()) {
    for (const CacheType type :
         {CacheType::F32, CacheType::F16, CacheType::BF16, CacheType::Int8, CacheType::Fp8}) {
      const std::vector<float> whole = attend(kernels(), variant, type, kTokens, 16);
      for (const auto& [chunk, block_size] :
           {std::pair(1, 16), {7, 1}, {64, 5}, {33, 128}, {1, 3}}) {
        EXPECT_EQ(attend(kernels(), variant, type, chunk, block_size), whole) << chunk;
      }
    }
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
