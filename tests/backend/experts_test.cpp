#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "backend/cpu/experts/grouped_matmul.h"
#include "base/random.h"
#include "support/kernel_paths.h"

namespace chaski::backend::cpu {
namespace {

constexpr int kExpertInputs = 96, kExpertWidth = 32, kRoutedRows = 9;
constexpr ops::Routing kTwoOfFive{5, 2};

using Values = std::vector<double>;

ops::LinearWeights expert_matrix(int rows, int columns, const char* format, std::uint64_t key) {
  return {{quant::random_rows(rows, columns, *quant::find_format(format), key)},
          std::vector<float>(rows, 0.02F)};
}

Values plain_linear(const ops::LinearWeights& linear, const Values& in) {
  Values out(linear.bias.begin(), linear.bias.end());
  std::vector<float> row(in.size());
  for (int i = 0; i < std::ssize(out); ++i) {
    dequantize_row(*linear.segments[0], i, row);
    out[i] = std::inner_product(in.begin(), in.end(), row.begin(), out[i]);
  }
  return out;
}

Values plain_expert(const ops::ExpertWeights& expert, const ops::Gating& gating, const Values& in) {
  const double limit = gating.limit;
  Values gates = plain_linear(expert.gate, in);
  const Values ups = plain_linear(expert.up, in);
  for (int i = 0; i < kExpertWidth; ++i) {
    const double gate = limit == 0 ? gates[i] : std::min(gates[i], limit);
    const double up = limit == 0 ? ups[i] : std::clamp(ups[i], -limit, limit) + 1;
    gates[i] = up * gate / (1 + std::exp(-gating.slope * gate));
  }
  return plain_linear(expert.down, gates);
}

Values plain_mixture(const ops::RouterWeights& router,
                     const std::vector<ops::ExpertWeights>& experts, const ops::Gating& gating,
                     const Values& in) {
  const Values logits = plain_linear(router.logits, in);
  std::vector<int> order = quant::Range{0, kTwoOfFive.experts}.members();
  std::ranges::sort(order, [&](int one, int other) { return logits[one] > logits[other]; });
  const double share = 1 / (1 + std::exp(logits[order[1]] - logits[order[0]]));
  Values out = plain_expert(experts[order[0]], gating, in);
  const Values second = plain_expert(experts[order[1]], gating, in);
  for (int i = 0; i < kExpertInputs; ++i) out[i] = std::lerp(second[i], out[i], share);
  return out;
}

using RoutedExperts = testing::OnEachPath;
CHASKI_ON_EACH_PATH(RoutedExperts);

TEST_P(RoutedExperts, MatchThePlainDefinition) {
  const ops::RouterWeights weights{expert_matrix(kTwoOfFive.experts, kExpertInputs, "F32", 1)};
  std::vector<ops::ExpertWeights> experts;
  for (const char* format : {"MXFP4", "Q8_0", "BF16", "Q4_1", "F32"}) {
    const std::uint64_t key = 10 * (1 + experts.size());
    experts.push_back({expert_matrix(kExpertWidth, kExpertInputs, format, key),
                       expert_matrix(kExpertWidth, kExpertInputs, "Q4_0", key + 1),
                       expert_matrix(kExpertInputs, kExpertWidth, format, key + 2)});
  }
  FloatRows in(kRoutedRows, kExpertInputs), out(kRoutedRows, kExpertInputs);
  for (int row = 0; row < kRoutedRows; ++row) {
    for (int i = 0; i < kExpertInputs; ++i)
      in.row(row)[i] = static_cast<float>(8 * random_fraction(row, i) - 4);
  }

  ThreadPool pool(2);
  Progress progress("packing", 1);
  PackedExperts packed(experts, {kernels(), pool}, progress);
  const CpuRouter router(weights, kTwoOfFive);
  FloatRows routes(kRoutedRows, route_columns(kTwoOfFive));
  router.route(kernels(), pool, in, kRoutedRows, routes);
  for (const auto& [dtype, error] : {std::pair(FloatType::F32, 1e-6), {FloatType::F16, 1e-3}}) {
    BandRunner runner(kernels(), pool.size(), dtype, kExpertInputs);
    GroupedMatmul matmul(kernels(), pool, runner, {5, 2, kExpertInputs, kExpertWidth, false}, dtype,
                         kRoutedRows);
    for (const ops::Gating& gating : {ops::Gating(), {.limit = 0.3F, .slope = 1.702F}}) {
      matmul.run({in, kRoutedRows, router, routes, packed, gating, false, out});
      for (int row = 0; row < kRoutedRows; ++row) {
        const Values expected =
            plain_mixture(weights, experts, gating, {in.row(row), in.row(row) + kExpertInputs});
        for (int i = 0; i < kExpertInputs; ++i)
          ASSERT_NEAR(out.row(row)[i], expected[i], error) << row;
        ASSERT_EQ(out.row(row)[kExpertInputs], 0);
      }
    }
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
