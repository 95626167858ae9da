#include "bench/bench.h"

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"

namespace chaski::cli {
namespace {

class Bench final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.heading("Workload");
    flags.value("--input-len", options_.input_len, "Tokens in each prompt");
    flags.value("--output-len", options_.output_len, "Tokens in each reply");
    flags.value("--num-prompts", options_.num_prompts, "Requests, all sent at once; default: 1000");
    flags.value("--replies", options_.sampling.n, "Replies to each; also --n");
    flags.toggle("--random-prompt", options_.random_prompt, "Random tokens, not a repeated word");
    flags.value("--demo", options_.demo, "Complete built-in prompts instead: te, tc or cc");
    flags.toggle("--perf", options_.perf, "Print benchmark_test's Perf block");
    flags.toggle("--json", options_.json, "Print one JSON object instead");
    sampling_.declare(flags);
    engine_.declare(flags);
  }

  void run() override {
    options_.sampling = sampling_.over(options_.sampling);
    print(bench::run_bench(options_, engine_.settle()));
  }

 private:
  bench::BenchOptions options_{.sampling = {.temperature = 0}};
  SamplingFlags sampling_;
  EngineFlags engine_{{.enable_prefix_caching = false}};
};

}  // namespace

std::unique_ptr<Command> bench_command() {
  return std::make_unique<Bench>();
}

}  // namespace chaski::cli
