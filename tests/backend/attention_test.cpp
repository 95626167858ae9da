#include "backend/cpu/attention/attention.h"

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "support/kernel_paths.h"

namespace chaski::backend::cpu {
namespace {

using ops::CacheType;

constexpr int kTokens = 150;

model::ModelSpec spec_with(int heads, int kv_heads, int head_size) {
  return {.layers = 1, .heads = heads, .kv_heads = kv_heads, .head_size = head_size};
}

model::ModelSpec with_window_and_alibi(model::ModelSpec spec, int window) {
  spec.windows = {window};
  spec.use_alibi();
  return spec;
}

float qkv_value(int position, int column) {
  return static_cast<float>(3 * random_fraction(position, column) - 1.5);
}

/// Feeds one sequence in chunks, through blocks that are in reverse order.
std::vector<float> attend(const Kernels& kernels, const model::ModelSpec& spec, CacheType type,
                          int chunk, int block_size) {
  ThreadPool pool(2);
  std::vector<int> blocks(divide_up(kTokens, block_size));
  std::iota(blocks.rbegin(), blocks.rend(), 0);
  PagedAttention attention(kernels, pool, spec, {}, KvCache(spec, type, blocks.size() * block_size),
                           {chunk, block_size});
  FloatRows qkv(chunk, spec.qkv_width());
  FloatRows out(chunk, spec.query_width());
  std::vector<float> outputs;
  for (int first = 0; first < kTokens; first += chunk) {
    const int rows = std::min(chunk, kTokens - first);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < spec.qkv_width(); ++i) qkv.row(row)[i] = qkv_value(first + row, i);
    }
    const Step step{std::vector<TokenId>(rows), {{0, rows, first, 0}}, blocks};
    attention.begin(step);
    attention.rope_and_cache(0, qkv);
    attention.attend(0, qkv, out);
    for (int row = 0; row < rows; ++row) {
      outputs.insert(outputs.end(), out.row(row), out.row(row) + spec.query_width());
    }
  }
  return outputs;
}

std::vector<double> plain_attention(const model::ModelSpec& spec, int position, int head) {
  const int key = spec.query_width() + head / (spec.heads / spec.kv_heads) * spec.head_size;
  std::vector<double> output(spec.head_size);
  const double slope = spec.alibi == 0 ? 0 : spec.alibi_slopes()[head];
  double total = 0;
  for (int seen = std::max(0, position - spec.window_of(0) + 1); seen <= position; ++seen) {
    double score = 0;
    for (int i = 0; i < spec.head_size; ++i) {
      score += qkv_value(position, head * spec.head_size + i) * qkv_value(seen, key + i);
    }
    const double weight = std::exp(score / std::sqrt(spec.head_size) + slope * (seen - position));
    total += weight;
    for (int i = 0; i < spec.head_size; ++i) {
      output[i] += weight * qkv_value(seen, key + spec.kv_width() + i);
    }
  }
  for (double& value : output) value /= total;
  return output;
}

using Attention = testing::OnEachPath;
CHASKI_ON_EACH_PATH(Attention);

TEST_P(Attention, MatchesThePlainDefinition) {
  using enum CacheType;
  for (const auto& spec : {spec_with(4, 2, 64), spec_with(3, 3, 10), spec_with(7, 1, 100),
                           with_window_and_alibi(spec_with(6, 2, 20), 37)}) {
    for (const auto& [type, error] :
         {std::pair(F32, 1e-5), {F16, 3e-3}, {BF16, 2e-2}, {Int8, 2e-2}, {Fp8, 0.12}}) {
      const std::vector<float> got = attend(kernels(), spec, type, 100, 16);
      for (const int position : {0, 1, 63, 64, 99, 100, 149}) {
        for (int head = 0; head < spec.heads; ++head) {
          const float* own = &got[position * spec.query_width() + head * spec.head_size];
          for (const double expected : plain_attention(spec, position, head)) {
            ASSERT_NEAR(*own++, expected, error) << name_of(type) << " at " << position;
          }
        }
      }
    }
  }
}

TEST_P(Attention, HasTheSameBitsForAnyChunksAndBlocks) {
  for (const auto& spec :
       {spec_with(4, 2, 64), spec_with(3, 3, 10), with_window_and_alibi(spec_with(6, 2, 20), 37)}) {
    for (const CacheType type :
         {CacheType::F32, CacheType::F16, CacheType::BF16, CacheType::Int8, CacheType::Fp8}) {
      const std::vector<float> whole = attend(kernels(), spec, type, kTokens, 16);
      for (const auto& [chunk, block_size] :
           {std::pair(1, 16), {7, 1}, {64, 5}, {33, 128}, {1, 3}}) {
        EXPECT_EQ(attend(kernels(), spec, type, chunk, block_size), whole) << chunk;
      }
    }
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
