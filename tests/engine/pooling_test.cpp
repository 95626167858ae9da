#include <thread>

#include <gmock/gmock.h>

#include "engine/neighbours.h"
#include "support/refusal.h"
#include "support/tiny_model.h"

namespace chaski::testing {
namespace {

using model::Task;

/// Of many sizes, up to more than two tiles of keys.
std::vector<std::string> texts_to_pool() {
  std::vector<std::string> texts;
  for (const int size : {1, 2, 7, 600, 33, 256, 257, 3, 130, 64}) {
    std::string& text = texts.emplace_back();
    for (int i = 0; i < size; ++i) text += static_cast<char>('a' + random_bits(size, i) % 26);
  }
  return texts;
}

EngineOptions on_cpu(int threads, std::optional<int> sequences = {}) {
  return {.device = "cpu", .threads = threads, .max_num_seqs = sequences};
}

TEST(Pooling, AVectorHasTheSameBitsAloneAndInAnyBatch) {
  for (const auto& [recipe, dtype] :
       {std::pair("F16", FloatType::F16), {"F32", FloatType::F32}, {"Q8_0", FloatType::F16}}) {
    const model::Model model = tiny_encoder(Task::Embed, recipe, dtype);
    const std::vector texts = texts_to_pool();
    Engine batched(model, on_cpu(3)), alone(model, on_cpu(1, 1));
    const std::vector vectors = batched.embed(texts);
    EXPECT_EQ(vectors, alone.embed(texts)) << recipe;
    EXPECT_NE(vectors[0], vectors[1]);
    EXPECT_EQ(alone.stats().steps, texts.size());
    // A text never spans two steps, and there is no padding: 1,353 tokens need two steps of 1,024.
    EXPECT_EQ(batched.stats().steps, 2);
  }
}

TEST(Pooling, Int16StaysNearFloat32) {
  const std::vector texts = texts_to_pool();
  const std::vector rounded = Engine(tiny_encoder(Task::Embed), on_cpu(2)).embed(texts);
  const std::vector exact =
      Engine(tiny_encoder(Task::Embed, "F16", FloatType::F32), on_cpu(2)).embed(texts);
  for (std::size_t text = 0; text < texts.size(); ++text)
    EXPECT_THAT(rounded[text], ::testing::Pointwise(::testing::FloatNear(1e-3), exact[text]));
}

TEST(Pooling, ADecodersVectorIgnoresChunksAndThePrefixCache) {
  model::Model model = tiny_model();
  model.spec.pooling = {Task::Embed, model::PoolingSpec::Mode::Last};
  model.weights.head.reset();
  const std::vector<std::string> texts = {std::string(70, 'a') + "b", std::string(90, 'a'), "c"};
  EngineOptions plain = on_cpu(1), chunked = on_cpu(2);
  plain.enable_prefix_caching = false;
  chunked.max_num_batched_tokens = 13;
  Engine engine(model, chunked);
  EXPECT_EQ(engine.embed(texts), Engine(model, plain).embed(texts));
  EXPECT_GT(engine.stats().prefix_hit_tokens, 0);
}

TEST(Pooling, EnginesTakeTurnsOnOnePool) {
  const std::vector<std::string> texts = {"one", "and another"};
  const engine::Neighbours shared{.threads = std::make_shared<SharedPool>(3)};
  Engine embedder(tiny_encoder(Task::Embed), on_cpu(1), shared);
  Engine reranker(tiny_encoder(Task::Score), on_cpu(1), shared);
  EXPECT_THAT(embedder.info().device, ::testing::HasSubstr("3 threads"));
  const std::vector vectors = embedder.embed(texts);
  const std::vector scores = reranker.score("query", texts);
  const std::jthread other([&] {
    for (int round = 0; round < 20; ++round) EXPECT_EQ(reranker.score("query", texts), scores);
  });
  for (int round = 0; round < 20; ++round) EXPECT_EQ(embedder.embed(texts), vectors);
}

TEST(Pooling, OtherModelsComeOutOfTheKvCache) {
  constexpr std::uint64_t kAvailable = 64 << 20, kOthers = 20 << 20;
  const Engine alone(tiny_model(), on_cpu(1), {.available = kAvailable});
  const Engine beside(tiny_model(), on_cpu(1), {.planned_bytes = kOthers, .available = kAvailable});
  EXPECT_LT(beside.info().cache_blocks, alone.info().cache_blocks);
  EXPECT_LE(beside.info().planned_bytes + kOthers, kAvailable * 9 / 10);
  EXPECT_GT(alone.info().planned_bytes + kOthers, kAvailable * 9 / 10);
}

TEST(Pooling, ARequestMustSuitItsModel) {
  const Engine embedder(tiny_encoder(Task::Embed), on_cpu(1)), writer(tiny_model(), on_cpu(1));
  const auto check = [](const Engine& engine, std::optional<PoolingParams> pooling) {
    engine.check({.prompt = {1, 2}, .pooling = pooling});
  };
  EXPECT_THAT([&] { check(embedder, std::nullopt); }, refuses_with("is an embedding model"));
  EXPECT_THAT([&] { check(writer, PoolingParams()); }, refuses_with("writes text"));
  EXPECT_THAT([&] { check(embedder, PoolingParams{.first_pooled = 2}); },
              refuses_with("first_pooled"));
  EXPECT_THAT([&] { check(embedder, PoolingParams{.second_text = 3}); },
              refuses_with("second_text"));
}

}  // namespace
}  // namespace chaski::testing
