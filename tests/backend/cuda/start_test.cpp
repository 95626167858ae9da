// What happens between opening a card and its first answer.
#include <fstream>
#include <set>

#include "backend/cuda/self_check.h"
#include "both_devices.h"
#include "decoder/workload.h"
#include "families.h"
#include "support/formats.h"
#include "support/refusal.h"
#include "support/scoped_variable.h"
#include "support/scratch_folder.h"

namespace chaski::testing {
namespace {

namespace cuda = backend::cuda;

void check_card_for(const backend::Workload& workload) {
  cuda::check_kernels(*cuda::open_gpu(), workload, true);
}

class StartUpCheck : public ::testing::TestWithParam<int> {};
constexpr int kFormatShares = 4;
INSTANTIATE_TEST_SUITE_P(Cuda, StartUpCheck, ::testing::Range(0, kFormatShares));

TEST_P(StartUpCheck, PassesInTheFormatsOfFiles) {
  backend::Workload workload = workload_with();
  workload.dtype = FloatType::BF16;
  workload.cache_type = GetParam() % 2 == 0 ? ops::CacheType::Fp8 : ops::CacheType::Int8;
  for (int index = 0; const quant::Format& format : quant::formats()) {
    if (index++ % kFormatShares == GetParam())
      workload.matrices.push_back({{quant::random_rows(1, 256, format, 1)}});
  }
  EXPECT_NO_THROW(check_card_for(workload));
}

/// These need a card that can be watched, and made to misbehave.
class SimulatedStart : public ::testing::Test {
 protected:
  void SetUp() override {
    if (cuda::open_gpu()->card().name != "Simulated GPU") GTEST_SKIP();
  }

  /// What the card has been given since the last call.
  std::multiset<std::string> take_trace() const {
    std::ifstream file(trace_path_);
    std::multiset<std::string> events{std::istream_iterator<std::string>(file), {}};
    std::filesystem::remove(trace_path_);
    return events;
  }

  static EngineOptions options() {
    return {.device = "cuda",
            .threads = 1,
            .max_model_len = 400,
            .max_num_seqs = 3,
            .max_num_batched_tokens = 300};
  }

  static std::vector<std::vector<Completion>> generate(Engine& engine) {
    std::vector<Request> requests;
    for (const int size : {1, 290, 40})
      requests.push_back({random_tokens(size, size), {.max_tokens = 6, .seed = 1, .logprobs = 0}});
    return engine.generate(requests);
  }

 private:
  ScratchFolder folder_;
  std::filesystem::path trace_path_ = folder_.path() / "trace";
  ScopedVariable trace_{"SIMULATED_GPU_TRACE", trace_path_};
};

TEST_F(SimulatedStart, TheCheckRunsEveryKernelThatAModelThenUses) {
  for (const auto& [family, recipe] :
       {std::pair("llama", "fp8"), {"gpt_oss", "MXFP4"}, {"qwen3_5", "BF16"}, {"gemma4", "Q4_0"}}) {
    const model::Model model = small_family(family, FloatType::BF16, recipe);
    check_card_for(decoder::workload_of(model, false));
    const std::multiset<std::string> checked = take_trace();
    EngineOptions eager = options();
    eager.enforce_eager = true;
    Engine engine(model, eager);
    take_trace();
    generate(engine);
    const std::multiset<std::string> used = take_trace();
    EXPECT_THAT(std::set(used.begin(), used.end()),
                ::testing::AllOf(::testing::Contains("Attend"), ::testing::IsSubsetOf(checked)))
        << family;
  }
}

TEST_F(SimulatedStart, TheCheckNamesAWrongKernel) {
  backend::Workload workload =
      decoder::workload_of(small_family("qwen3_5", FloatType::BF16, "Q4_0"), false);
  workload.matrices.push_back({{quant::random_rows(1, 256, quant::format_of(FloatType::BF16), 1)}});
  for (const char* kernel :
       {"Normalize",      "NormalizeHeads", "MapColumns",   "Finish",       "KeepRows",
        "Embed",          "EmbedTiles",     "TileMatmul",   "Unpack",       "cuBLASLt",
        "FewTokenMatmul", "Shrink",         "Expand",       "RouterLogits", "ChooseExperts",
        "GatherPairs",    "MixPairs",       "RopeAndCache", "Attend",       "JoinSplits",
        "CopyBlocks",     "RunDeltaNet",    "DelayRows",    "Sample"}) {
    const ScopedVariable wrong("SIMULATED_GPU_WRONG", kernel);
    EXPECT_THAT([&] { check_card_for(workload); }, refuses_with("start-up check", kernel));
  }
}

TEST_F(SimulatedStart, WarmingUpLeavesNoCaptureOrTuningToRequestsAndChangesNoBit) {
  for (const char* recipe : {"BF16", "Q4_0", "fp8"}) {
    const model::Model model = small_family("qwen3_5", FloatType::BF16, recipe);
    Engine untuned(model, options());
    const auto expected = generate(untuned);
    take_trace();
    const ScopedVariable algorithms("SIMULATED_GPU_ALGORITHMS", "3");
    Engine engine(model, options());
    EXPECT_THAT(take_trace(), ::testing::IsSupersetOf({"capture", "timing"})) << recipe;
    const auto replies = generate(engine);
    const std::multiset<std::string> live = take_trace();
    EXPECT_EQ(live.count("capture") + live.count("timing"), 0) << recipe;
    EXPECT_GT(live.count("graph"), 0) << recipe;
    for (std::size_t i = 0; i < replies.size(); ++i)
      EXPECT_TRUE(replies[i][0].scores == expected[i][0].scores) << recipe;
  }
}

TEST_F(SimulatedStart, DecodingDraftingAndVerifyingLaunchOnlyGraphs) {
  for (const char* family : {"gpt_oss", "qwen3_5", "gemma4"}) {
    Engine engine(small_family(family, FloatType::BF16, "Q4_0"), options());
    take_trace();
    reply_to(engine, {{1}, {.max_tokens = 30, .seed = 1}});
    EXPECT_THAT(take_trace(),
                ::testing::AllOf(::testing::Not(::testing::IsEmpty()), ::testing::Each("graph")))
        << family;
    EXPECT_EQ(engine.stats().draft_tokens > 0, std::string_view(family) == "qwen3_5");
  }
}

TEST_F(SimulatedStart, StepsThatCannotBeCapturedRunEagerly) {
  const model::Model model = small_family("llama", FloatType::BF16, "BF16");
  Engine usual(model, options());
  const auto expected = generate(usual);
  const ScopedVariable broken("SIMULATED_GPU_NO_CAPTURE", "1");
  Engine engine(model, options());
  take_trace();
  const auto replies = generate(engine);
  EXPECT_EQ(take_trace().count("graph"), 0);
  for (std::size_t i = 0; i < replies.size(); ++i)
    EXPECT_TRUE(replies[i][0].scores == expected[i][0].scores);
}

}  // namespace
}  // namespace chaski::testing
