#include "bench/bench.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "base/system/files.h"
#include "bench/report.h"
#include "bench/scenario_report.h"
#include "bench/sharegpt.h"
#include "engine/executor/runner.h"

namespace chaski::bench {
namespace {

using Print = std::function<void(std::string_view)>;

// A run that ends with the first token is too short to time once.
constexpr int kFirstTokenRounds = 10;
// Every model has at least a token for each byte.
constexpr int kMinVocabulary = 256;

std::vector<Exchange> exchanges_of(const Measurement& measured, const model::Model& model) {
  const auto& [requests, prompts, systems, references] = measured.workload;
  std::vector<Exchange> exchanges;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    const TimedReply& reply = measured.run.replies[i * requests[i].sampling.n];
    exchanges.push_back(
        {systems.empty() ? "" : systems[i],
         prompts.empty() ? model.require_tokenizer().decode(requests[i].prompt) : prompts[i],
         reply.text, reply.token_ids});
  }
  return exchanges;
}

Rouge mean_rouge(const Measurement& measured, const model::Model& model) {
  Rouge sums{};
  int pairs = 0;
  for (int i = 0; const Exchange& exchange : exchanges_of(measured, model)) {
    const std::string& reference = measured.workload.references[i++];
    if (exchange.reply.empty() && reference.empty()) continue;
    std::ranges::transform(sums, rouge_of(exchange.reply, reference, *model.tokenizer),
                           sums.begin(), std::plus());
    ++pairs;
  }
  for (double& sum : sums) sum /= std::max(pairs, 1);
  return sums;
}

void run_batch(const BenchOptions& options, const EngineOptions& engine_options,
               const Print& print) {
  Measurement measured;
  model::Model model;
  {
    const Stopwatch loading;
    Engine engine(engine_options);
    engine.model().require(model::Task::Generate);
    measured.load_seconds = loading.seconds();
    measured.device = engine.info().device;
    model = engine.model();
    if (!options.save_output.empty()) model.require_tokenizer();

    measured.workload = make_workload(
        options, audience_of(model, engine.info().max_model_len, options), *engine_options.seed);
    const std::vector<Request>& requests = measured.workload.requests;
    engine.generate({{requests[0].prompt, {.max_tokens = 1}}});
    const bool repeats = options.input_len && options.output_len == 1;
    measured.run = time_requests(engine, requests, repeats ? kFirstTokenRounds : 1);
  }
  // Last, so that its buffer neither counts towards the peak nor competes with the model.
  const std::unique_ptr<engine::Runner> runner = engine::open_runner(model, engine_options);
  measured.peak_memory = runner->peak_memory();
  measured.limits = runner->measure_limits();
  if (options.acc) measured.rouge = mean_rouge(measured, model);

  print(options.json ? json_report(options, measured) : text_report(options, measured));
  if (!options.save_output.empty())
    write_file(options.save_output, as_sharegpt(exchanges_of(measured, model)));
  if (!options.csv.empty()) write_file(options.csv, csv_report(options, measured));
  if (options.json) return;
  if (!options.csv.empty()) print(fmt::format("save to {}\n", options.csv));
  print(closing_line(measured));
}

Audience remote_audience(const BenchOptions& options, const EngineOptions& engine_options) {
  const int context = engine_options.max_model_len.value_or(std::numeric_limits<int>::max());
  if (!options.chat_template.empty())
    return audience_of(model::open_adapted_model(engine_options), context, options);
  if (options.dataset.empty() && options.dataset_for_perf.empty()) return {kMinVocabulary, context};
  if (engine_options.model.empty() && engine_options.tokenizer.empty())
    fail("a data set needs the server's tokenizer; name it with --tokenizer");
  const auto tokenizer =
      std::make_shared<tokenizer::Tokenizer>(model::open_tokenizer(engine_options));
  return {tokenizer->size(), context, tokenizer};
}

void run_load_test(const BenchOptions& options, const EngineOptions& engine_options,
                   const Print& print) {
  std::optional<Engine> engine;
  if (options.load.base_url.empty()) engine.emplace(engine_options);
  const std::unique_ptr<Target> target = engine ? engine_target(*engine) : url_target(options.load);
  const Audience audience =
      engine ? audience_of(engine->model(), engine->info().max_model_len, options)
             : remote_audience(options, engine_options);
  const LoadTest test = run_scenario(options, audience, *target, *engine_options.seed);

  const ScenarioReport report(options.load, test);
  print(options.json ? report.json() : report.text());
  if (!options.csv.empty()) write_file(options.csv, report.csv());
  if (!options.load.report.empty()) write_file(options.load.report, report.html());
}

}  // namespace

void run_bench(const BenchOptions& options, EngineOptions engine_options, const Print& print) {
  check(options);
  if (std::exchange(engine_options.enable_prefix_caching, false))
    log_warning("bench computes every prompt token, so prefix caching stays off");
  // How fast drafts are depends on the text, so a benchmark makes them only when it is asked to.
  if (engine_options.speculative_model.empty() && !engine_options.num_speculative_tokens &&
      options.load.base_url.empty())
    engine_options.speculative_model = "none";
  engine_options.seed = engine_options.seed.value_or(0);
  (options.load.scenario.empty() ? run_batch : run_load_test)(options, engine_options, print);
}

}  // namespace chaski::bench
