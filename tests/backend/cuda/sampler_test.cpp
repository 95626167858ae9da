#include <limits>

#include "both_devices.h"

namespace chaski::testing {
namespace {

using backend::StepResult;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Every row has these logits: they are the bias of a head of zeros.
StepResult sample(const std::string& name, const Floats& logits, Step step) {
  const int rows = static_cast<int>(step.outputs.size());
  const Step shape = step_of(rows);
  std::tie(step.tokens, step.chunks, step.blocks) =
      std::tie(shape.tokens, shape.chunks, shape.blocks);
  for (int row = 0; row < rows; ++row) step.outputs[row].row = row;

  Device device(workload_with({attention_with({1, 1, 8})}, static_cast<int>(logits.size())),
                FloatType::BF16, name);
  device.begin(step);
  device.sampler().sample(device.rows(1, Floats(rows)),
                          device.load(linear_of(Floats(logits.size()), 1, FloatType::BF16, logits)),
                          {});
  device.end();
  return device.sampler().take_result();
}

void expect_same_results(const Floats& logits, const Step& step) {
  const StepResult expected = sample("cpu", logits, step);
  const StepResult actual = sample("cuda", logits, step);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t row = 0; row < actual.size(); ++row) {
    SCOPED_TRACE(row);
    ASSERT_EQ(actual[row].failed, expected[row].failed);
    if (expected[row].failed) continue;
    const TokenScore& score = actual[row].score;
    const TokenScore& wanted = expected[row].score;
    EXPECT_EQ(score.token, wanted.token);
    EXPECT_EQ(score.rank, wanted.rank);
    EXPECT_NEAR(score.logprob, wanted.logprob, 2e-5);
    EXPECT_EQ(score.logits, wanted.logits);
    ASSERT_EQ(score.top.size(), wanted.top.size());
    for (std::size_t i = 0; i < score.top.size(); ++i) {
      EXPECT_EQ(score.top[i].token, wanted.top[i].token);
      EXPECT_NEAR(score.top[i].logprob, wanted.top[i].logprob, 2e-5);
    }
  }
}

/// With few digits, so that many tie.
Floats tied_logits(int count) {
  return random_floats(count, 1, 16);
}

Floats smooth_logits(int count) {
  Floats logits(count);
  for (int i = 0; i < count; ++i)
    logits[i] = -1.5F * static_cast<float>(std::log(random_fraction(2, i))) - 7;
  return logits;
}

TEST(CudaSampler, DrawsTheTokensThatTheCpuDoes) {
  Step step{.outputs = {{}}};
  for (const float temperature : {1e-4F, 0.7F, 2.0F}) {
    for (const int top_k : {0, 3, 40, 1 << 30}) {
      for (const auto& [top_p, min_p] :
           {std::pair(1.0F, 0.0F), {0.9F, 0.0F}, {0.0F, 0.0F}, {0.97F, 0.05F}}) {
        step.outputs.push_back({.temperature = temperature,
                                .top_k = top_k,
                                .top_p = top_p,
                                .min_p = min_p,
                                .draw = random_fraction(3, step.outputs.size())});
      }
    }
  }
  for (const int vocabulary : {1, 37, 5003}) expect_same_results(tied_logits(vocabulary), step);
  expect_same_results(smooth_logits(9001), step);
}

TEST(CudaSampler, TheLastDrawStaysAmongTheAllowed) {
  const double last = std::nextafter(1.0, 0.0);
  expect_same_results({3, 1, 2, -9}, {.outputs = {{.temperature = 1, .top_k = 2, .draw = last},
                                                  {.temperature = 1, .top_k = 2, .draw = 0}}});
}

TEST(CudaSampler, ScoresKnownAndChosenTokens) {
  const Step step{.outputs = {{.top_logprobs = 0},
                              {.token = 5, .top_logprobs = 20},
                              {.token = 6},
                              {.token = 7, .top_logprobs = 1, .keep_logits = true},
                              {.top_logprobs = 3, .temperature = 1, .draw = 0.4}}};
  for (const Floats& logits : {tied_logits(9), tied_logits(4100), smooth_logits(128256)})
    expect_same_results(logits, step);
}

TEST(CudaSampler, AppliesMasksAndAdjustmentsInTheirOrder) {
  constexpr int kVocabulary = 1500;
  Step step;
  for (int i = 0; i < 6000; ++i) {
    const auto token = static_cast<TokenId>(random_bits(4, i) % kVocabulary);
    step.adjustments.push_back(i % 2 == 0 ? Step::Adjustment{token, 1.5}
                                          : Step::Adjustment{token, 0, 1.3, 0.25});
  }
  for (int i = 0; i < 100; ++i) step.masks.push_back(random_bits(5, i));
  for (int i = 0; i < 4; ++i) {
    step.outputs.push_back({.top_logprobs = 2,
                            .temperature = i % 2 * 0.9F,
                            .draw = 0.6,
                            .first_adjustment = 1500 * i,
                            .adjustments = 1500,
                            .first_mask_word = i < 2 ? Step::Output::kNoMask : 10 * i});
  }
  expect_same_results(smooth_logits(kVocabulary), step);
}

TEST(CudaSampler, FailsWithoutANumberOrAnAllowedToken) {
  for (const float bad : {std::nanf(""), -std::nanf(""), kInfinity})
    EXPECT_TRUE(sample("cuda", {1, bad, 2}, {.outputs = {{}}})[0].failed);
  const Step step{.outputs = {{.adjustments = 2}, {.first_mask_word = 0}, {.adjustments = 1}},
                  .adjustments = {{0, -kInfinity}, {1, -kInfinity}},
                  .masks = {0}};
  expect_same_results({2, 1}, step);
}

TEST(CudaSampler, TakesMoreRowsThanItHasLogitsFor) {
  Step step;
  for (int row = 0; row < 530; ++row)
    step.outputs.push_back({.token = row % 11, .top_logprobs = row % 50 == 0 ? 1 : 0});
  expect_same_results(smooth_logits(11), step);
}

}  // namespace
}  // namespace chaski::testing
