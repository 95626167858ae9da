#include "bench/bench.h"

#include "base/error.h"
#include "base/log.h"
#include "base/system/environment.h"
#include "base/system/local_time.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/input_files.h"
#include "cli/output.h"

namespace chaski::cli {
namespace {

void declare_workload(Flags& flags, bench::BenchOptions& options) {
  flags.heading("Workload");
  flags.value("--input-len", options.input_len, "Tokens in each prompt");
  flags.value("--output-len", options.output_len, "Tokens in each reply");
  flags.value("--num-prompts", options.num_prompts, "Requests; default: 1000");
  flags.value("--replies", options.sampling.n, "Replies to each; also --n");
  flags.toggle("--random-prompt", options.random_prompt, "Random tokens, not a repeated word");
  flags.value("--dataset-for-perf", options.dataset_for_perf,
              "Cut a ShareGPT file's prompts instead");
  flags.value("--dataset", options.dataset, "A ShareGPT file's prompts and lengths of replies");
  flags.value("--demo", options.demo, "Built-in prompts: te, tc, cc, ch, chc, ci, cin, dch or cm");
  flags.value("--template", options.chat_template, "default, a Jinja file or a format's name");
}

void declare_load_test(Flags& flags, bench::ScenarioOptions& options) {
  flags.heading("Load test");
  flags.value("--scenario", options.scenario, "offline, or server for Poisson arrivals");
  flags.list("--request-rate", options.request_rate,
             "Requests a second, with commas; default: a search or a sweep");
  flags.value("--max-ttft-ms", options.max_ttft_ms, "A limit on the time to the first token");
  flags.value("--max-tpot-ms", options.max_tpot_ms, "A limit on the time for each later one");
  flags.value("--percentile", options.percentile, "Of the requests that must meet the limits");
  flags.value("--base-url", options.base_url, "Test this OpenAI-style server instead of a model");
  flags.value("--served-model-name", options.served_model_name, "Default: its first model");
  flags.value("--api-key", options.api_key, "Default: CHASKI_API_KEY");
  flags.value("--hardware", options.hardware, "What the server runs on, for the report");
  flags.value("--report", options.report, "Write an HTML file with plots");
}

class Bench final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_workload(flags, options_);
    flags.optional_word("--add-generation-prompt", generation_prompt_, "true",
                        "End the template's text where the assistant starts");
    flags.heading("Results");
    flags.toggle("--perf", options_.perf, "Print benchmark_test's Perf block");
    flags.toggle("--acc", options_.acc, "Print its Acc block: ROUGE against the data set");
    flags.toggle("--json", options_.json, "Print one JSON object instead");
    flags.value("--save-output", options_.save_output, "Write the replies as a ShareGPT file");
    flags.value("--csv", options_.csv, "Where to write the figures; default: a name from the time");
    flags.toggle("--no-csv", no_csv_, "Write no such file");
    flags.value("--backend", backend_, "Only vllm, which means chaski's own engine");
    flags.toggle("--async-engine,--disable-frontend-multiprocessing", is_async_,
                 "Changes nothing: there is one engine");
    declare_load_test(flags, options_.load);
    sampling_.declare(flags);
    engine_.declare(flags);
    flags.record(options_.arguments);
  }

  void run() override {
    EngineOptions engine = engine_.settle();
    engine.generation_config = "vllm";  // Only the flags say how a workload is sampled.
    if (backend_ != "vllm") fail("--backend {} is another engine; leave it out", backend_);
    if (is_async_) log_note("--async-engine and its flags change nothing: there is one engine");
    options_.sampling = sampling_.over(options_.sampling);
    options_.add_generation_prompt = !generation_prompt_.empty();
    bench::ScenarioOptions& load = options_.load;
    if (!load.base_url.empty() && load.api_key.empty())
      load.api_key = environment("CHASKI_API_KEY").value_or("");
    if (no_csv_ && !options_.csv.empty()) fail("give --csv or --no-csv, not both");
    const bool is_plain = !options_.json && !options_.runs_demo() && load.scenario.empty();
    if (is_plain && !no_csv_ && options_.csv.empty()) options_.csv = local_time("%Y%m%d%H%M%S.csv");
    std::vector<FlagPath> inputs = engine_inputs(engine);
    inputs.insert(inputs.end(), {{"--dataset", options_.dataset},
                                 {"--dataset-for-perf", options_.dataset_for_perf},
                                 {"--template", options_.chat_template}});
    check_outputs({{"--save-output", options_.save_output},
                   {"--csv", options_.csv},
                   {"--report", load.report}},
                  inputs);
    bench::run_bench(options_, engine, print);
  }

 private:
  bench::BenchOptions options_{.sampling = {.temperature = 0}};
  std::string generation_prompt_;
  std::string backend_ = "vllm";
  bool no_csv_ = false;
  bool is_async_ = false;
  SamplingFlags sampling_;
  EngineFlags engine_{{.enable_prefix_caching = false}};
};

}  // namespace

std::unique_ptr<Command> bench_command() {
  return std::make_unique<Bench>();
}

}  // namespace chaski::cli
