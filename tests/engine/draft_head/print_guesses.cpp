// Shows the conformance tests what a checkpoint's draft head computes, which no API does:
//
//   print_guesses MODEL TOKEN...
//
// It continues the tokens greedily with drafts of two. Each guess is a line of JSON with the known
// tokens, the guesses before it, and its logits.

#include <string>
#include <vector>

#include <fmt/ranges.h>

#include "base/log.h"
#include "engine/decoding/head_drafter.h"
#include "engine/executor/runner.h"
#include "engine/scheduler/scheduler.h"
#include "model/cache_layout.h"

namespace chaski::engine {
namespace {

constexpr int kStepRows = 13, kBlockSize = 4, kBlocks = 64, kDraftTokens = 2, kReplyTokens = 12;

void print_guesses(const std::string& path, std::vector<TokenId> tokens) {
  const EngineOptions options{{.model = path, .dtype = "float32"}, "cpu"};
  const model::Model model = model::open_model(options);
  const std::unique_ptr<Runner> runner = open_device_runner(model, options);
  const int context = kBlocks * kBlockSize;
  runner->load(
      {{.rows = kStepRows, .block_size = kBlockSize, .states = 1, .draft_tokens = kDraftTokens},
       context,
       kBlocks});
  const auto run = [&](const backend::Step& step) {
    runner->start(step);
    return runner->take_result();
  };

  std::vector<TokenId> guesses;
  const auto run_and_print = [&](backend::Step step) {
    step.outputs[0].top_logprobs = 0;
    step.outputs[0].keep_logits = true;
    backend::StepResult result = run(step);
    fmt::print(R"({{"tokens": {}, "guesses": {}, "logits": {}}}{})", tokens, guesses,
               result[0].score.logits, '\n');
    guesses.push_back(result[0].score.token);
    return result;
  };
  const std::unique_ptr<Drafter> drafter = head_drafter(run_and_print, 1, -1);

  Scheduler scheduler({.step_rows = kStepRows,
                       .running = 1,
                       .block_size = kBlockSize,
                       .blocks = kBlocks,
                       .draft_tokens = kDraftTokens,
                       .cache = cache_layout_of(model.spec),
                       .states = 1},
                      {.max_size = context, .vocabulary = model.spec.vocabulary});
  scheduler.add(0, prepare({tokens, {.max_tokens = kReplyTokens, .temperature = 0}}, nullptr,
                           model.spec.vocabulary, nullptr));
  while (const backend::Step* step = scheduler.schedule()) {
    scheduler.commit(run(*step));
    for (const Event& event : scheduler.take_events())
      tokens.insert(tokens.end(), event.added.token_ids.begin(), event.added.token_ids.end());
    guesses.clear();
    scheduler.make_drafts(*drafter);
  }
}

}  // namespace
}  // namespace chaski::engine

int main(int argc, char** argv) try {
  std::vector<chaski::TokenId> tokens;
  for (int index = 2; index < argc; ++index) tokens.push_back(std::stoi(argv[index]));
  chaski::engine::print_guesses(argv[1], tokens);
} catch (const std::exception& error) {
  chaski::write_log_line("error: ", error.what());
  return 1;
}
