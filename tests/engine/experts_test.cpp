#include <limits>
#include <string>
#include <vector>

#include "decoder/decoder.h"
#include "decoder/open_device.h"
#include "model/footprint.h"
#include "support/tiny_model.h"

namespace chaski::testing {
namespace {

constexpr int kSparseExperts = 6;

/// The width of its experts is no whole band unless the recipe's blocks need that.
model::Model sparse_model(const std::string& recipe) {
  model::Model model = tiny_model(recipe, recipe == "F32" ? FloatType::F32 : FloatType::BF16);
  const quant::Format* format = quant::find_format(recipe);
  const int width = format != nullptr && format->block_weights > 32 ? 256 : 96;
  for (model::LayerSpec& layer : model.spec.layers) {
    layer.mlp.width = 0;
    layer.experts = {.routing = {kSparseExperts, 2}, .width = width, .bias = true};
  }
  model.weights = model::random_weights(model.spec, recipe);
  return model;
}

std::vector<Request> varied_requests() {
  std::vector<Request> requests;
  for (const int size : {1, 30, 400})
    requests.push_back({random_tokens(size, size),
                        {.max_tokens = 6, .seed = size, .logprobs = 1, .keep_logits = true}});
  return requests;
}

std::vector<std::string> every_recipe() {
  std::vector<std::string> recipes = {"Q4_K_M", "w8a16", "gptq", "awq", "fp8"};
  for (const quant::Format& format : quant::formats()) recipes.emplace_back(format.name);
  return recipes;
}

/// The logits of the last row of each of some steps, with only `room` bytes for weights.
std::vector<std::vector<float>> logits_in(const model::Model& model,
                                          std::optional<std::uint64_t> room) {
  constexpr int kRows = 40;
  const auto device = decoder::open_device(model, {.device = "cpu", .threads = 2});
  if (room) device->limit_weights(*room);
  device->reserve({kRows, kRows}, 1);
  Progress progress("loading", 0);
  decoder::Decoder decoder(model.spec, model.weights, *device, {kRows}, progress);
  std::vector<std::vector<float>> logits;
  for (int index = 0; index < 30; ++index) {
    // A repeated token makes its experts the most used, so that they take the place of others.
    const int rows = index % 15 == 0 ? kRows : 1;
    decoder.run({.tokens = random_tokens(rows, index / 8),
                 .chunks = {{0, rows, 0, 0}},
                 .blocks = {0},
                 .outputs = {{.row = rows - 1, .top_logprobs = 0, .keep_logits = true}}});
    logits.push_back(device->sampler().take_result()[0].score.logits);
  }
  return logits;
}

class ExpertsIn : public ::testing::TestWithParam<std::string> {};

TEST_P(ExpertsIn, GiveTheSameBitsInAnyBatchOnAnyThreads) {
  const model::Model model = sparse_model(GetParam());
  const std::vector<Request> requests = varied_requests();
  Engine plain(model, {.threads = 1, .max_num_batched_tokens = 7});
  Engine busy(model, {.threads = 3});
  const auto together = busy.generate(requests);
  for (std::size_t i = 0; i < requests.size(); ++i) {
    ASSERT_EQ(together[i][0].scores.size(), 6);
    EXPECT_TRUE(together[i][0].scores == reply_to(plain, requests[i]).scores) << "request " << i;
  }
}

TEST_P(ExpertsIn, GiveTheSameBitsUnderAMemoryLimit) {
  const model::Model model = sparse_model(GetParam());
  const model::Footprint cost = footprint_of(model.spec, model.weights, model.cache_type);
  const auto whole = logits_in(model, std::nullopt);
  ASSERT_EQ(whole[0].size(), model.spec.vocabulary);
  for (const std::uint64_t room : {std::uint64_t{0}, cost.weight_bytes - cost.expert_bytes * 2 / 3})
    EXPECT_TRUE(logits_in(model, room) == whole) << room;
}

INSTANTIATE_TEST_SUITE_P(SameLogits, ExpertsIn, ::testing::ValuesIn(every_recipe()),
                         [](const auto& named) { return named.param; });

TEST(Experts, ChangeNoTokenUnderDraftsOrBesideBeams) {
  const model::Model model = sparse_model("Q8_0");
  std::vector<TokenId> prompt = random_tokens(10, 1);
  for (int i = 0; i < 30; ++i) prompt.push_back(prompt[i]);
  const Request greedy{prompt, {.max_tokens = 40, .temperature = 0}};
  Engine plain(model, {.threads = 1});
  Engine drafting(model, {.threads = 2, .speculative_model = "ngram"});
  EXPECT_EQ(reply_to(drafting, greedy).token_ids, reply_to(plain, greedy).token_ids);
  EXPECT_GT(drafting.stats().draft_tokens, 0);

  Request beams = greedy;
  beams.sampling.beam_width = 3;
  Engine busy(model, {.threads = 2});
  const auto together = busy.generate({beams, greedy});
  EXPECT_EQ(together[0][0].token_ids, reply_to(plain, beams).token_ids);
  EXPECT_EQ(together[1][0].token_ids, reply_to(plain, greedy).token_ids);
}

TEST(Experts, ARowThatIsNotNumbersFailsOnlyItsOwnRequest) {
  constexpr TokenId kSpoiled = 299;
  model::Model model = sparse_model("F32");
  const quant::Weights table = model.weights.embedding.segments[0];
  model.weights.embedding.segments[0] =
      quant::computed_rows(table->rows(), table->columns(), FloatType::F32,
                           [table](int row, int first, std::span<float> weights) {
                             read_exact(*table, row, first, weights);
                             if (row == kSpoiled)
                               weights[0] = std::numeric_limits<float>::quiet_NaN();
                           });
  Engine engine(model, {.threads = 2});
  const Request sound = varied_requests()[1];
  const Completion alone = reply_to(engine, sound);
  const RequestId spoiled = engine.submit({{1, kSpoiled, 2}, {.max_tokens = 3}});
  engine.submit(sound);
  std::vector<TokenId> tokens;
  int failures = 0;
  while (engine.busy()) {
    for (const auto& [request, choice, added] : engine.step()) {
      if (request == spoiled) failures += added.finish_reason == FinishReason::Error ? 1 : 0;
      if (request != spoiled)
        tokens.insert(tokens.end(), added.token_ids.begin(), added.token_ids.end());
    }
  }
  EXPECT_EQ(failures, 1);
  EXPECT_EQ(tokens, alone.token_ids);
}

TEST(Experts, AStepTouchesAsManyAsThePlannerExpects) {
  const model::Model model = sparse_model("Q8_0");
  EXPECT_DOUBLE_EQ(touched_experts(model.spec, 1), 2 * 2);
  EXPECT_NEAR(touched_experts(model.spec, 2), 2 * (2 + 2 * 4.0 / kSparseExperts), 1e-9);
  EXPECT_NEAR(touched_experts(model.spec, 1000), 2 * kSparseExperts, 1e-9);
  Engine engine(model, {.threads = 1});
  reply_to(engine, {{1}, {.max_tokens = 5}});
  EXPECT_EQ(engine.stats().experts_read, 5 * 2 * 2);
}

}  // namespace
}  // namespace chaski::testing
