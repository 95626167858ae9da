#include "bench/options.h"

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "bench/demos.h"
#include "bench/sharegpt.h"
#include "engine/request_check.h"

namespace chaski::bench {
namespace {

constexpr std::int64_t kMaxTokens = 1 << 28;

void check_prompts(const BenchOptions& options) {
  const bool has_own_prompts = !options.demo.empty() || !options.dataset.empty();
  if (has_own_prompts &&
      (options.input_len || options.random_prompt || !options.dataset_for_perf.empty())) {
    fail("{} has its own prompts; leave out --input-len, --random-prompt and --dataset-for-perf",
         options.runs_demo() ? "--demo" : "--dataset");
  }
  if (options.random_prompt && !options.dataset_for_perf.empty())
    fail("give --random-prompt or --dataset-for-perf, not both");
  if (!has_own_prompts && options.input_len.value_or(0) < 1)
    fail("give --input-len, the tokens in each prompt, or --demo or --dataset");
  if (!has_own_prompts && !options.chat_template.empty())
    fail("--template is for the prompts of --demo and --dataset");
  if (options.add_generation_prompt && options.chat_template.empty())
    fail("--add-generation-prompt needs --template");
  if (options.dataset.empty()) {
    if (options.output_len.value_or(0) < 1) fail("give --output-len, the tokens in each reply");
    if (options.acc) fail("--acc needs the references of a --dataset");
  } else if (options.output_len.value_or(kMinTokens) < kMinTokens) {
    fail("with --dataset, --output-len should be at least {}", kMinTokens);
  }
}

void check_demo(const BenchOptions& options) {
  if (options.chat_template.empty() && !find_demo(options.demo).conversations.empty())
    fail("--demo {} holds conversations; add --template default", options.demo);
  if (!options.save_output.empty()) fail("--save-output is not for --demo, which prints its texts");
  if (options.num_prompts) log_warning("--demo has its own prompts, so --num-prompts is not used");
}

void check_size(const BenchOptions& options) {
  const std::int64_t prompts = options.num_prompts.value_or(BenchOptions::kDefaultPrompts);
  if (prompts < 1) fail("--num-prompts should be at least 1, not {}", prompts);
  const std::int64_t size =
      std::int64_t{options.input_len.value_or(0)} + options.output_len.value_or(0) + 256;
  if (size > kMaxTokens / prompts / std::max(1, options.sampling.n))
    fail("the workload is too large to queue at once; lower --num-prompts");
}

void check_positive(std::string_view flag, std::optional<double> value) {
  if (value && (!std::isfinite(*value) || *value <= 0))
    fail("{} should be above 0, not {}", flag, *value);
}

void check_scenario(const BenchOptions& options) {
  const ScenarioOptions& load = options.load;
  if (load.scenario.empty()) {
    if (load != ScenarioOptions())
      fail("the flags of a load test need --scenario offline or server");
    return;
  }
  check_choice("--scenario", load.scenario, {"offline", "server"});
  if (options.runs_demo() || options.perf || options.acc || !options.save_output.empty() ||
      options.sampling.n != 1)
    fail("--scenario takes none of --demo, --perf, --acc, --save-output and --n");
  if (load.scenario == "offline" && (load.has_limits() || !load.request_rate.empty()))
    fail("--request-rate and the limits of latency are for --scenario server");
  if (load.base_url.empty() && !(load.served_model_name + load.api_key).empty())
    fail("--served-model-name and --api-key are for a --base-url");
  for (const double rate : load.request_rate) check_positive("--request-rate", rate);
  check_positive("--max-ttft-ms", load.max_ttft_ms);
  check_positive("--max-tpot-ms", load.max_tpot_ms);
  check_positive("--percentile", load.percentile);
  if (load.percentile > 100) fail("--percentile should be at most 100, not {}", load.percentile);
}

}  // namespace

void check(const BenchOptions& options) {
  engine::check(options.sampling);
  check_prompts(options);
  check_scenario(options);
  if (options.runs_demo()) return check_demo(options);
  if (!options.demo.empty()) log_warning("--dataset takes the place of --demo");
  check_size(options);
}

}  // namespace chaski::bench
