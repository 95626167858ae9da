#include "engine/memory_plan.h"

#include "model/config/built_in_shapes.h"
#include "model/footprint.h"
#include "model/loading/random_weights.h"
#include "support/refusal.h"

namespace chaski::engine {
namespace {

using testing::refuses_with;

constexpr std::uint64_t kGiB = 1 << 30;

MemoryPlan plan_8b(std::uint64_t available, const EngineOptions& options = {},
                   bool can_leave_weights = false) {
  const model::ModelSpec spec = *model::built_in_shape("llama3.1-8b");
  const auto cost = footprint_of(spec, model::random_weights(spec, "Q4_K_M"), ops::CacheType::F16);
  return plan_memory(
      spec, {available, cost.weight_bytes, kGiB / 4, cost.kv_bytes_per_token, can_leave_weights},
      options);
}

TEST(MemoryPlan, AContextThatCannotFitShrinksToTheMemory) {
  const MemoryPlan plan = plan_8b(16 * kGiB);
  EXPECT_EQ(plan.context, 131072);
  // 14.4 GiB may be used. The weights take 4.6, and a token 128 KiB.
  EXPECT_NEAR(plan.usable_context, (14.4 - 4.6 - 0.25) * 8192, 1000);
}

TEST(MemoryPlan, AServersRequestsTakeTheirShareFromTheCache) {
  const model::ModelSpec spec = *model::built_in_shape("llama3.1-8b");
  const auto plan = [&](std::uint64_t available, int context = 256) {
    return plan_memory(spec, {available, 4 * kGiB, 0, 1 << 17},
                       {.max_model_len = context, .gpu_memory_utilization = 1},
                       {RequestMemory::kMinDefault, RequestMemory::kMaxDefault});
  };
  const MemoryPlan ample = plan(64 * kGiB);
  EXPECT_EQ(ample.request_memory, RequestMemory::kMaxDefault);
  EXPECT_EQ(ample.cache_blocks * 16, (64 - 4 - 2) * 8192);
  // The context that was asked for comes first.
  EXPECT_EQ(plan(6 * kGiB, 8192).request_memory, kGiB / 4);
  EXPECT_THAT([&] { plan(5 * kGiB, 8192); }, refuses_with("64.0 MiB of --request-memory"));
}

TEST(MemoryPlan, SequencesShrinkToTheStatesThatFit) {
  const model::ModelSpec spec = *model::built_in_shape("qwen3.5-27b");
  const auto plan = [&](std::uint64_t available, int sequences, bool caches = true) {
    return plan_memory(spec,
                       {.available = available,
                        .weights = 16 * kGiB,
                        .cache_per_token = 1 << 16,
                        .state = kGiB / 8},
                       {.max_model_len = 4096,
                        .max_num_seqs = sequences,
                        .gpu_memory_utilization = 1,
                        .enable_prefix_caching = caches});
  };
  EXPECT_EQ(plan(64 * kGiB, 4).state_slots, 4 + 16);
  EXPECT_EQ(plan(64 * kGiB, 4).sequences, 4);
  EXPECT_EQ(plan(64 * kGiB, 4, false).state_slots, 4);

  const MemoryPlan tight = plan(20 * kGiB, 256);
  EXPECT_EQ(tight.state_slots, 16);
  EXPECT_EQ(tight.sequences, 12);
  EXPECT_EQ(tight.cache_blocks * 16, 2 * kGiB >> 16);
  EXPECT_EQ(plan(16 * kGiB + 3 * kGiB / 8, 256).sequences, 1);
  EXPECT_THAT([&] { plan(16 * kGiB + kGiB / 4, 256); },
              refuses_with("128 MiB for one sequence's state"));
}

TEST(MemoryPlan, RefusalsSayWhatWouldFit) {
  EXPECT_THAT([] { plan_8b(16 * kGiB, {.max_model_len = 131072}); },
              refuses_with("16.0 GiB available", "lower --max-model-len to 7"));
  EXPECT_THAT([] { plan_8b(4 * kGiB); }, refuses_with("of weights", "more quantised"));
  EXPECT_THAT([] { plan_8b(99 * kGiB, {.max_model_len = 200000}); }, refuses_with("131072"));
  EXPECT_THAT([] { check_sizes({.block_size = 0}); }, refuses_with("--block-size"));
}

TEST(MemoryPlan, WeightsStayInTheirFileOnlyIfTheyCannotFit) {
  const MemoryPlan plan = plan_8b(4 * kGiB, {}, true);
  EXPECT_EQ(plan.usable_context, 2048);
  // Half of what 0.25 GiB each of work and of cache leave of 3.6.
  EXPECT_NEAR(plan.resident_weights, 1.55 * kGiB, 1 << 20);
  EXPECT_GT(plan_8b(6 * kGiB, {}, true).resident_weights, 4.5 * kGiB);
  EXPECT_THAT([] { plan_8b(16 * kGiB, {.max_model_len = 131072}, true); },
              refuses_with("lower --max-model-len"));
  EXPECT_THAT([] { plan_8b(kGiB / 4, {}, true); }, refuses_with("to work in"));
}

TEST(MemoryPlan, TakesNoMoreThanTheSequencesCanUse) {
  EXPECT_EQ(plan_8b(99 * kGiB, {.max_model_len = 160, .max_num_seqs = 3}).cache_blocks, 30);
}

}  // namespace
}  // namespace chaski::engine
