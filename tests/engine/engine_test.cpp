#include <cmath>
#include <set>

#include "support/refusal.h"
#include "support/tiny_model.h"

namespace chaski {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::random_tokens;
using testing::refuses_with;
using testing::reply_to;
using testing::tiny_model;

class TinyEngine : public ::testing::Test {
 protected:
  Completion reply(const SamplingParams& sampling) { return reply_to(engine, {prompt, sampling}); }

  Engine engine{tiny_model(), {.threads = 1}};
  std::vector<TokenId> prompt = random_tokens(20, 1);
};

TEST_F(TinyEngine, TinyTemperaturesAreGreedy) {
  const auto greedy = reply({.max_tokens = 20, .temperature = 0}).token_ids;
  for (const float temperature : {1e-4F, 1e-5F, 1e-30F}) {
    EXPECT_EQ(reply({.max_tokens = 20, .temperature = temperature, .seed = 1}).token_ids, greedy);
  }
  const SamplingParams nearly{.max_tokens = 20, .temperature = 1e-3, .seed = 1, .logprobs = 1};
  for (const TokenScore& score : reply(nearly).scores) {
    EXPECT_NEAR(score.logprob, score.top[0].logprob, 0.01);
  }
}

TEST_F(TinyEngine, EachSeedHasItsOwnReplyAloneOrTogether) {
  std::vector<Request> requests;
  requests.reserve(8);
  for (int seed = 0; seed < 8; ++seed)
    requests.push_back({prompt, {.max_tokens = 12, .seed = seed}});
  const auto together = engine.generate(requests);
  std::set<std::vector<TokenId>> distinct;
  for (int seed = 0; seed < 8; ++seed) {
    EXPECT_EQ(reply_to(engine, requests[seed]).token_ids, together[seed][0].token_ids);
    distinct.insert(together[seed][0].token_ids);
  }
  EXPECT_EQ(distinct.size(), 8);
}

TEST_F(TinyEngine, ChoicesDifferAndShareThePrompt) {
  const auto replies = engine.generate({{prompt, {.n = 2, .max_tokens = 8, .seed = 1}}})[0];
  EXPECT_NE(replies[0].token_ids, replies[1].token_ids);
  EXPECT_EQ(replies[1].cached_tokens, 16);
}

TEST_F(TinyEngine, TokensWithNoTextDecodeToNothingAndCanBeSentBack) {
  const Completion first = reply({.max_tokens = 3, .temperature = 5, .logit_bias = {{299, 999}}});
  EXPECT_THAT(first.token_ids, ElementsAre(299, 299, 299));
  EXPECT_EQ(first.text, "");
  EXPECT_EQ(reply_to(engine, {first.token_ids, {.max_tokens = 2}}).token_ids.size(), 2);
}

TEST_F(TinyEngine, PenaltiesEndARepetition) {
  const SamplingParams repeating{.max_tokens = 6, .temperature = 0, .logit_bias = {{'a', 2.2}}};
  ASSERT_THAT(reply(repeating).token_ids, Each('a'));
  for (const auto& [penalty, value] : {std::pair(&SamplingParams::presence_penalty, 2.0F),
                                       {&SamplingParams::frequency_penalty, 2.0F},
                                       {&SamplingParams::repetition_penalty, 50.0F}}) {
    SamplingParams penalised = repeating;
    penalised.*penalty = value;
    EXPECT_LT(std::ranges::count(reply(penalised).token_ids, 'a'), 4);
  }
}

TEST_F(TinyEngine, ScoresAPromptAsItScoredThoseTokensInAReply) {
  const Completion written = reply({.max_tokens = 5, .seed = 3, .logprobs = 2});
  prompt.insert(prompt.end(), written.token_ids.begin(), written.token_ids.end());
  for (int round = 0; round < 2; ++round) {
    const Completion scored = reply({.max_tokens = 0, .prompt_logprobs = 2});
    ASSERT_EQ(scored.prompt_scores.size(), 24);
    EXPECT_TRUE(std::ranges::equal(std::span(scored.prompt_scores).last(5), written.scores));
  }
}

TEST_F(TinyEngine, CancellingFreesTheBlocks) {
  const RequestId id = engine.submit({prompt, {}});
  engine.step();
  ASSERT_GT(engine.stats().used_blocks, 0);
  engine.cancel(id);
  EXPECT_EQ(engine.stats().used_blocks, 0);
  EXPECT_EQ(engine.step().at(0).added.finish_reason, FinishReason::Cancelled);
  EXPECT_FALSE(engine.busy());
}

TEST_F(TinyEngine, RefusesBadRequestsByField) {
  const auto submitting = [&](const Request& request) {
    return [&, request] { engine.submit(request); };
  };
  EXPECT_THAT(submitting({{}, {}}), refuses_with("prompt is empty"));
  EXPECT_THAT(submitting({{300}, {}}), refuses_with("prompt", "300", "299"));
  EXPECT_THAT(submitting({prompt, {.temperature = NAN}}), refuses_with("temperature"));
  EXPECT_THAT(submitting({prompt, {.top_p = 1.5}}), refuses_with("top_p", "1.5"));
  EXPECT_THAT(submitting({prompt, {.logit_bias = {{-1, 1}}}}), refuses_with("logit_bias"));
  EXPECT_THAT(submitting({prompt, {.stop = {""}}}), refuses_with("stop"));
  EXPECT_FALSE(engine.busy());
}

TEST(Engine, AnEndTokenStopsUnprintedButNotBeforeTheMinimum) {
  model::Model model = tiny_model();
  model.end_tokens = {'.', '!'};
  Engine engine(model, {.threads = 1});
  SamplingParams sampling{.max_tokens = 5, .temperature = 0, .logit_bias = {{'!', 99}, {'a', 50}}};
  EXPECT_EQ(reply_to(engine, {{1}, sampling}).text, "");
  sampling.min_tokens = 2;
  const Completion held_back = reply_to(engine, {{1}, sampling});
  EXPECT_EQ(held_back.text, "aa");
  EXPECT_EQ(held_back.finish_reason, FinishReason::Stop);
  sampling.ignore_eos = true;
  EXPECT_EQ(reply_to(engine, {{1}, sampling}).text, "!!!!!");
}

TEST(Engine, RefusesAtOnceWhatTheCacheCanNeverHold) {
  Engine engine(tiny_model(), {.threads = 1, .num_gpu_blocks_override = 32});
  EXPECT_THAT([&] { engine.submit({random_tokens(600, 1), {}}); }, refuses_with("600", "512"));
  EXPECT_EQ(reply_to(engine, {random_tokens(500, 1), {}}).token_ids.size(), 12);
}

TEST(Engine, SumsPastTheRangeOfFloat16StayFinite) {
  for (const char* recipe : {"F16", "BF16", "Q8_0"}) {
    model::Model model = tiny_model(recipe, FloatType::F16);
    for (model::LayerWeights& layer : model.weights.layers) {
      layer.attention_norm.scale.assign(model.spec.hidden, 1e6);
      layer.mlp_norm->scale.assign(model.spec.hidden, 1e5);
    }
    // The keys and values are past its range too, so they need another cache.
    EngineOptions in_float16{.threads = 1};
    in_float16.kv_cache_dtype = "float16";
    Engine narrow(model, in_float16);
    EXPECT_EQ(reply_to(narrow, {{1, 2, 3}, {.max_tokens = 4}}).finish_reason, FinishReason::Error);
    model.cache_type = ops::CacheType::BF16;
    Engine engine(model, {.threads = 1});
    const Completion reply = reply_to(engine, {{1, 2, 3}, {.max_tokens = 4, .logprobs = 0}});
    ASSERT_EQ(reply.scores.size(), 4) << recipe;
    for (const TokenScore& score : reply.scores) EXPECT_TRUE(std::isfinite(score.logprob));
  }
}

TEST(Engine, LogitsThatAreNotNumbersFailTheRequest) {
  model::Model model = tiny_model();
  model.weights.final_norm.scale[3] = NAN;
  Engine engine(model, {.threads = 1});
  const Completion reply = reply_to(engine, {{1, 2}, {.max_tokens = 4}});
  EXPECT_EQ(reply.finish_reason, FinishReason::Error);
  EXPECT_TRUE(reply.token_ids.empty());
}

TEST(Engine, ARequestThatFailsLeavesNothingBadInItsBlocks) {
  struct WithNaN final : quant::WeightRows {
    explicit WithNaN(quant::Weights rows) : WeightRows(rows->shape()), source(std::move(rows)) {}
    void read_floats(int row, int first, int count, std::byte* values) const override {
      source->read_floats(row, first, count, values);
      if (row == 299) store_unaligned(values, from_float<Half>(NAN));
    }
    quant::Weights source;
  };
  model::Model model = tiny_model();
  quant::Weights& embedding = model.weights.embedding.segments[0];
  embedding = std::make_shared<WithNaN>(embedding);
  Engine engine(model,
                {.threads = 1, .num_gpu_blocks_override = 2, .enable_prefix_caching = false});
  const Request sound{{1, 2}, {.max_tokens = 20, .temperature = 0}};
  const Completion before = reply_to(engine, sound);
  EXPECT_EQ(reply_to(engine, {std::vector(30, 299), {}}).finish_reason, FinishReason::Error);
  EXPECT_EQ(reply_to(engine, sound).token_ids, before.token_ids);
}

}  // namespace
}  // namespace chaski
