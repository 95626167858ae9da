#include "both_devices.h"
#include "families.h"

namespace chaski::testing {
namespace {

using WholeModel = OnEachTarget;
CHASKI_ON_A_CARD(WholeModel);

/// Smaller than tiny_model, with sizes that fill no tile.
model::Model small_model(FloatType type, std::string_view recipe = "") {
  model::Model model = tiny_model("F16", type);
  model.spec.hidden = 120;
  for (model::LayerSpec& layer : model.spec.layers) {
    layer.mlp.width = 100;
    layer.attention.heads.size = layer.attention.rope.dimensions = 32;
  }
  model.weights =
      model::random_weights(model.spec, recipe.empty() ? quant::format_of(type).name : recipe);
  return model;
}

EngineOptions on(const std::string& device) {
  return {.device = device,
          .threads = 1,
          .max_model_len = 256,
          .max_num_seqs = 32,
          .max_num_batched_tokens = 50,
          .seed = 1};
}

std::vector<Request> requests_of(const std::vector<int>& lengths, int reply) {
  std::vector<Request> requests(lengths.size());
  for (int i = 0; i < std::ssize(lengths); ++i) {
    requests[i].prompt = random_tokens(lengths[i], i);
    requests[i].sampling.max_tokens = reply + i % 3;
    requests[i].sampling.temperature = i % 2;
    requests[i].sampling.logprobs = 2;
  }
  return requests;
}

std::vector<std::vector<TokenScore>> scores_of(const model::Model& model,
                                               const EngineOptions& options,
                                               const std::vector<Request>& requests) {
  std::vector<std::vector<TokenScore>> scores;
  for (const auto& replies : Engine(model, options).generate(requests))
    scores.push_back(replies[0].scores);
  return scores;
}

TEST_P(WholeModel, ScoresItsRepliesAsTheCpuDoesThroughPreemption) {
  model::Model model = small_model(type());
  const std::vector<Request> requests = requests_of({1, 15, 16, 63, 31}, 18);
  EngineOptions options = on("cuda");
  options.num_gpu_blocks_override = 10;
  Engine gpu(model, options);
  const auto replies = gpu.generate(requests);
  EXPECT_GT(gpu.stats().preemptions, 0);

  model.dtype = FloatType::F32;
  Engine cpu(model, on("cpu"));
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const Completion& reply = replies[i][0];
    ASSERT_EQ(reply.scores.size(), requests[i].sampling.max_tokens);
    Request whole{requests[i].prompt, {.max_tokens = 0}};
    whole.sampling.prompt_logprobs = 0;
    whole.prompt.insert(whole.prompt.end(), reply.token_ids.begin(), reply.token_ids.end());
    const Completion expected = reply_to(cpu, whole);
    const auto wanted = std::span(expected.prompt_scores).last(reply.scores.size());
    for (std::size_t k = 0; k < wanted.size(); ++k)
      EXPECT_NEAR(reply.scores[k].logprob, wanted[k].logprob,
                  type() == FloatType::F16 ? 6e-4 : 5e-3);
  }
}

TEST(CudaWholeModel, GraphsAndARepeatChangeNoBit) {
  const model::Model model = small_model(FloatType::BF16);
  const auto requests = requests_of(std::vector(17, 2), 5);
  EngineOptions options = on("cuda");
  const auto first = scores_of(model, options, requests);
  EXPECT_TRUE(scores_of(model, options, requests) == first);
  options.enforce_eager = true;
  EXPECT_TRUE(scores_of(model, options, requests) == first);
}

TEST(CudaWholeModel, GraphsChangeNoBitOfAQuantisedOne) {
  for (const char* recipe : {"fp8", "awq"}) {
    model::Model model = small_model(FloatType::BF16, recipe);
    model.cache_type = ops::CacheType::Fp8;
    const auto requests = requests_of(std::vector(36, 1), 4);
    EngineOptions options = on("cuda");
    options.max_num_seqs = 40;
    const auto first = scores_of(model, options, requests);
    options.enforce_eager = true;
    EXPECT_TRUE(scores_of(model, options, requests) == first) << recipe;
  }
}

TEST(CudaWholeModel, GraphsChangeNoBitOfExpertsStatesOrDrafts) {
  for (const auto& [family, recipe] :
       {std::pair("gpt_oss", "MXFP4"), {"qwen3_5", "BF16"}, {"gemma4", "Q8_0"}}) {
    const model::Model model = small_family(family, FloatType::BF16, recipe);
    const auto requests = requests_of({1, 7, 33}, 8);
    EngineOptions options = on("cuda");
    const auto first = scores_of(model, options, requests);
    ASSERT_EQ(first[0].size(), 8) << family;
    options.enforce_eager = true;
    EXPECT_TRUE(scores_of(model, options, requests) == first) << family;
  }
}

TEST(CudaEngine, CountsOnlyTheExpertsThatRealRowsRead) {
  Engine engine(small_family("gpt_oss", FloatType::BF16, "BF16"), on("cuda"));
  // Three rows are padded to four, and choose alike.
  engine.generate(std::vector(3, Request{{1}, {.max_tokens = 1}}));
  EXPECT_EQ(engine.stats().experts_read, 2 * 2);
}

TEST(CudaEngine, GraphsAreMadeAgainWhenAStepOutgrowsItsBuffers) {
  Engine engine(small_model(FloatType::BF16), on("cuda"));
  Request request{{1}, {.max_tokens = 4}};
  request.sampling.temperature = 0;
  const Completion before = reply_to(engine, request);
  Request large = request;
  large.sampling.n = 20;
  for (TokenId token = 0; token < 300; ++token) large.sampling.logit_bias[token] = 1;
  reply_to(engine, large);
  EXPECT_EQ(reply_to(engine, request).token_ids, before.token_ids);
}

}  // namespace
}  // namespace chaski::testing
