#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "model/config/architecture.h"
#include "support/tiny_model.h"

namespace chaski {
namespace {

using testing::random_tokens;

struct Weights {
  std::string recipe;
  FloatType dtype = FloatType::F16;
  std::optional<ops::CacheType> cache_type;
  std::string family;  ///< a `model_type`, if the model is not tiny_model
  std::string keys;    ///< that its config adds to the common sizes
};

model::Model model_of(const Weights& weights) {
  model::Model model = testing::tiny_model(weights.recipe, weights.dtype);
  model.cache_type = weights.cache_type.value_or(model.cache_type);
  if (weights.family.empty()) return model;
  const std::string config = R"({"hidden_size": 64, "intermediate_size": 96, "head_dim": 8,
      "num_hidden_layers": 6, "num_attention_heads": 4, "num_key_value_heads": 2,
      "vocab_size": 300, "max_position_embeddings": 256, "model_type": ")" +
                             weights.family + "\", " + weights.keys + "}";
  model.spec = model::read_spec({.config = std::make_shared<const Json>(parse_json(config, ""))});
  model.weights = model::random_weights(model.spec, weights.recipe);
  return model;
}

std::vector<Weights> recent_families() {
  const auto of = [](const char* family, const char* keys) {
    return Weights{.recipe = "Q8_0", .family = family, .keys = keys};
  };
  return {of("gemma2", R"("sliding_window": 50, "attn_logit_softcapping": 0.5)"),
          of("gemma3_text", R"("sliding_window": 50, "sliding_window_pattern": 3)"),
          of("phi3", R"("sliding_window": 70, "original_max_position_embeddings": 64,
              "rope_scaling": {"type": "longrope", "short_factor": [1, 1, 1, 2],
                               "long_factor": [1, 2, 3, 4]})"),
          of("granite", R"("embedding_multiplier": 12, "attention_multiplier": 0.1,
              "residual_multiplier": 0.22, "logits_scaling": 6)"),
          of("smollm3", R"("no_rope_layer_interval": 2)"),
          of("ministral3", R"("rope_parameters": {"rope_type": "yarn", "factor": 8,
              "original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.1})")};
}

std::vector<Weights> sparse_families() {
  const auto of = [](const char* family, const std::string& keys) {
    return Weights{.recipe = "Q8_0", .family = family, .keys = keys};
  };
  const std::string experts = R"("num_local_experts": 8, "num_experts_per_tok": 3)";
  const std::string narrow = R"(, "moe_intermediate_size": 32)";
  return {of("mixtral", experts),
          of("granitemoe", experts + R"(, "residual_multiplier": 0.22)"),
          of("qwen2_moe", experts + narrow + R"(, "shared_expert_intermediate_size": 64)"),
          of("gpt_oss", experts + R"(, "sliding_window": 50)"),
          of("glm4_moe", experts + narrow + R"(, "n_group": 4, "topk_group": 2)"),
          of("gemma4_text", R"("num_experts": 8, "top_k_experts": 3, "enable_moe_block": true,
             "sliding_window": 50, "global_head_dim": 16, "hidden_size_per_layer_input": 32,
             "num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention",
             "sliding_attention", "sliding_attention", "sliding_attention", "full_attention"])" +
                                narrow)};
}

std::vector<Weights> hybrid_families() {
  const std::string nets =
      R"("linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 12,
      "linear_value_head_dim": 16, "full_attention_interval": 3, "mtp_num_hidden_layers": 1)";
  const std::string experts =
      R"(, "num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32,
      "shared_expert_intermediate_size": 32)";
  const std::string qwen4 = R"(, "hc_lowrank": 32, "indexer_head_dim": 8, "indexer_budget": 24,
      "ple_layer_ids": [2], "ngram_vocab_size_base": 97, "eos_token_id": 2)";
  return {{.recipe = "Q8_0", .family = "qwen3_5_text", .keys = nets},
          {.recipe = "Q8_0", .family = "qwen3_next", .keys = nets + experts},
          {.recipe = "Q8_0", .family = "qwen4_moe_text", .keys = nets + experts + qwen4}};
}

std::vector<Weights> every_format_and_cache() {
  std::vector<Weights> all = {{"F32", FloatType::F32},
                              {"BF16", FloatType::BF16},
                              {"F16"},
                              {"Q4_K_M"},
                              {"w8a16"},
                              {"gptq"},
                              {"awq"},
                              {"fp8"},
                              {"F16", FloatType::F16, ops::CacheType::Int8},
                              {"F16", FloatType::F16, ops::CacheType::Fp8}};
  for (const quant::Format& format : quant::formats()) {
    if (format.decode_block != nullptr) all.push_back({std::string(format.name)});
  }
  return all;
}

/// Each test compares whole rows of logits with those that a request gets alone on one thread.
class SameLogits : public ::testing::TestWithParam<Weights> {
 protected:
  SameLogits() {
    for (const int size : {90, 1, 37, 130, 64}) {
      // They start alike, so they can share blocks.
      std::vector<TokenId> prompt = random_tokens(std::min(size, 40), 0);
      for (const TokenId token : random_tokens(size - std::ssize(prompt), size)) {
        prompt.push_back(token);
      }
      requests_.push_back(
          {prompt, {.max_tokens = 24, .seed = size, .logprobs = 2, .keep_logits = true}});
    }
    requests_[2].sampling.prompt_logprobs = 1;
    Engine plain =
        engine_with({.threads = 1, .enable_prefix_caching = false, .speculative_model = "none"});
    for (const Request& request : requests_) alone_.push_back(testing::reply_to(plain, request));
  }

  static Engine engine_with(const EngineOptions& options) {
    return {model_of(GetParam()), options};
  }

  EngineStats expect_same(Engine& engine) const {
    const auto replies = engine.generate(requests_);
    for (std::size_t i = 0; i < replies.size(); ++i) {
      EXPECT_EQ(replies[i][0].scores.size(), 24);
      EXPECT_TRUE(replies[i][0].scores == alone_[i].scores) << "request " << i;
      EXPECT_TRUE(replies[i][0].prompt_scores == alone_[i].prompt_scores) << "request " << i;
    }
    EXPECT_EQ(engine.stats().used_blocks, 0);
    EXPECT_EQ(engine.stats().used_states, 0);
    return engine.stats();
  }

  EngineStats expect_same(const EngineOptions& options) const {
    Engine engine = engine_with(options);
    return expect_same(engine);
  }

 private:
  std::vector<Request> requests_;
  std::vector<Completion> alone_;
};

TEST_P(SameLogits, InABatch) {
  expect_same({.threads = 1, .enable_prefix_caching = false});
}

TEST_P(SameLogits, AtAnyChunkSize) {
  for (const int rows : {1, 3, 17, 64}) expect_same({.threads = 1, .max_num_batched_tokens = rows});
}

TEST_P(SameLogits, AtAnyBlockSize) {
  const int run = model_of(GetParam()).spec.layers[0].attention.index.run;
  for (const int size : {1, 7, 32, 256})
    expect_same({.threads = 1, .block_size = round_up(size, run)});
}

TEST_P(SameLogits, OnAnyNumberOfThreads) {
  for (const int threads : {2, 3}) expect_same({.threads = threads});
}

TEST_P(SameLogits, FromThePrefixCache) {
  Engine engine = engine_with({.threads = 1});
  const std::uint64_t shared = expect_same(engine).prefix_hit_tokens;
  // What the prompts have in common is too short for a snapshot.
  EXPECT_EQ(shared > 0, engine.info().state_slots == 0);
  EXPECT_GT(expect_same(engine).prefix_hit_tokens, 2 * shared);
}

TEST_P(SameLogits, AfterPreemption) {
  for (const bool caching : {false, true}) {
    const EngineStats stats = expect_same(
        {.threads = 1, .num_gpu_blocks_override = 10, .enable_prefix_caching = caching});
    EXPECT_GT(stats.preemptions, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Weights, SameLogits, ::testing::ValuesIn(every_format_and_cache()),
                         [](const auto& named) {
                           const Weights& weights = named.param;
                           return weights.cache_type
                                      ? std::string(name_of(*weights.cache_type)) + "_cache"
                                      : weights.recipe;
                         });
INSTANTIATE_TEST_SUITE_P(Experts, SameLogits, ::testing::ValuesIn(sparse_families()),
                         [](const auto& named) { return named.param.family; });

INSTANTIATE_TEST_SUITE_P(Hybrids, SameLogits, ::testing::ValuesIn(hybrid_families()),
                         [](const auto& named) { return named.param.family; });

/// So few tokens that drafts are often right, and often wrong.
class SameLogitsWithDrafts : public ::testing::TestWithParam<Weights> {
 protected:
  static constexpr int kTokens = 3;

  static Engine engine_with(const EngineOptions& options) {
    model::Model model = model_of(GetParam());
    model.spec.vocabulary = kTokens;
    model.weights = model::random_weights(model.spec, GetParam().recipe);
    return {std::move(model), options};
  }
};

TEST_P(SameLogitsWithDrafts, AndFromTheSnapshotsTakenMeanwhile) {
  std::vector<TokenId> prompt = random_tokens(70, 0);
  for (TokenId& token : prompt) token %= kTokens;
  const Request first{prompt,
                      {.n = 2, .max_tokens = 150, .seed = 1, .logprobs = 0, .keep_logits = true}};
  Engine plain =
      engine_with({.threads = 1, .enable_prefix_caching = false, .speculative_model = "none"});
  const std::vector expected = plain.generate({first})[0];
  Request next{prompt, {.max_tokens = 10, .seed = 2, .logprobs = 0, .keep_logits = true}};
  std::ranges::copy(expected[1].token_ids, std::back_inserter(next.prompt));
  const Completion expected_next = testing::reply_to(plain, next);

  for (const char* drafter : {"ngram", "mtp"}) {
    if (drafter == std::string("mtp") && !model_of(GetParam()).spec.draft_layer) continue;
    Engine engine = engine_with({.threads = 2, .speculative_model = drafter});
    const std::vector replies = engine.generate({first})[0];
    for (int choice = 0; choice < 2; ++choice)
      EXPECT_TRUE(replies[choice].scores == expected[choice].scores) << drafter;
    EXPECT_GT(replies[1].cached_tokens, 0);
    EXPECT_GT(engine.stats().accepted_draft_tokens, 10) << drafter;
    EXPECT_LT(engine.stats().accepted_draft_tokens, engine.stats().draft_tokens);

    const Completion reply = testing::reply_to(engine, next);
    EXPECT_GT(reply.cached_tokens, 140);
    EXPECT_TRUE(reply.scores == expected_next.scores) << drafter;
  }
}

INSTANTIATE_TEST_SUITE_P(Hybrids, SameLogitsWithDrafts, ::testing::ValuesIn(hybrid_families()),
                         [](const auto& named) { return named.param.family; });

INSTANTIATE_TEST_SUITE_P(Families, SameLogits, ::testing::ValuesIn(recent_families()),
                         [](const auto& named) { return named.param.family; });

}  // namespace
}  // namespace chaski
