#include <cmath>

#include <gmock/gmock.h>

#include "backend/cpu/row_sampler.h"
#include "support/kernel_paths.h"

namespace chaski::backend::cpu {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

OutputResult sample(const Kernels& kernels, std::vector<float> logits, Step::Output output,
                    const std::vector<Step::Adjustment>& adjustments = {}) {
  RowSampler sampler(kernels, static_cast<int>(logits.size()));
  logits.resize(logits.size() + kBandRows);
  output.adjustments = static_cast<int>(adjustments.size());
  return sampler.run({.adjustments = adjustments}, output, logits.data());
}

std::vector<float> logits_of(std::vector<float> probabilities) {
  for (float& value : probabilities) value = std::log(value) + 7;
  return probabilities;
}

/// How often each token comes when the draws are spread evenly.
void expect_shares(const Kernels& kernels, Step::Output output, const std::vector<double>& shares) {
  constexpr int kDraws = 1000;
  std::vector<double> seen(shares.size());
  for (int i = 0; i < kDraws; ++i) {
    output.draw = (i + 0.5) / kDraws;
    seen.at(sample(kernels, logits_of({0.1, 0.4, 0.2, 0.3}), output).score.token) += 1.0 / kDraws;
  }
  EXPECT_THAT(seen, Pointwise(DoubleNear(1.5 / kDraws), shares));
}

using Sampling = testing::OnEachPath;
CHASKI_ON_EACH_PATH(Sampling);

TEST_P(Sampling, FollowsTheDistribution) {
  expect_shares(kernels(), {.temperature = 1}, {0.1, 0.4, 0.2, 0.3});
  expect_shares(kernels(), {.temperature = 0.5}, {1 / 30., 16 / 30., 4 / 30., 9 / 30.});
  expect_shares(kernels(), {.temperature = 0}, {0, 1, 0, 0});
}

TEST_P(Sampling, KeepsWhatEachFilterAllows) {
  expect_shares(kernels(), {.temperature = 1, .top_k = 2}, {0, 4 / 7., 0, 3 / 7.});
  expect_shares(kernels(), {.temperature = 1, .top_k = 9}, {0.1, 0.4, 0.2, 0.3});
  expect_shares(kernels(), {.temperature = 1, .top_p = 0.75}, {0, 4 / 9., 2 / 9., 3 / 9.});
  expect_shares(kernels(), {.temperature = 1, .top_p = 0}, {0, 1, 0, 0});
  expect_shares(kernels(), {.temperature = 1, .min_p = 0.6}, {0, 4 / 7., 0, 3 / 7.});
  expect_shares(kernels(), {.temperature = 1, .min_p = 1}, {0, 1, 0, 0});
  // Top-p sees what top-k left.
  expect_shares(kernels(), {.temperature = 1, .top_k = 2, .top_p = 0.55}, {0, 1, 0, 0});
}

TEST_P(Sampling, AdjustsTheChoiceButNotTheScore) {
  const std::vector<float> logits = {2, 1.5, -1};
  const auto choice = [&](const Step::Adjustment& adjustment) {
    return sample(kernels(), logits, {.top_logprobs = 0}, {adjustment}).score;
  };
  EXPECT_EQ(choice({.token = 2, .bias = 4}).token, 2);
  EXPECT_EQ(choice({.token = 0, .repetition = 1.3}).token, 0);
  EXPECT_EQ(choice({.token = 0, .repetition = 1.4}).token, 1);
  const TokenScore score = choice({.token = 0, .penalty = 0.6});
  EXPECT_EQ(score.token, 1);
  EXPECT_EQ(score.rank, 2);
  EXPECT_NEAR(score.logprob, 1.5 - std::log(std::exp(2) + std::exp(1.5) + std::exp(-1)), 1e-6);
}

TEST_P(Sampling, ScoresAKnownTokenAndListsTheLikeliest) {
  const TokenScore score =
      sample(kernels(), logits_of({0.1, 0.4, 0.2, 0.3}), {.token = 0, .top_logprobs = 2}).score;
  EXPECT_NEAR(score.logprob, std::log(0.1), 1e-6);
  EXPECT_EQ(score.rank, 4);
  ASSERT_EQ(score.top.size(), 2);
  EXPECT_EQ(score.top[0].token, 1);
  EXPECT_EQ(score.top[1].token, 3);
  EXPECT_NEAR(score.top[1].logprob, std::log(0.3), 1e-6);
}

TEST_P(Sampling, FailsWhenNoTokenCanFollow) {
  EXPECT_TRUE(sample(kernels(), {1, NAN, 2}, {}).failed);
  EXPECT_TRUE(sample(kernels(), {1, INFINITY}, {}).failed);
  EXPECT_TRUE(sample(kernels(), {1, 2}, {}, {{0, -INFINITY}, {1, -INFINITY}}).failed);
}

TEST_P(Sampling, ExponentialsAreWithinTwoUlp) {
  std::vector<float> powers(1 << 16);
  for (std::size_t i = 0; i < powers.size(); ++i) powers[i] = -86.0F + 0.00265F * i;
  std::vector<float> got(powers.size());
  kernels().exponentials(powers.data(), std::ssize(powers), 0, 1, got.data());
  for (std::size_t i = 0; i < powers.size(); ++i) {
    ASSERT_NEAR(got[i] / std::exp(1.0 * powers[i]), 1, 2 * 0x1p-23) << powers[i];
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
