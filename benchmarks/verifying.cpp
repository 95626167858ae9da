// Times steps that verify a draft beside plain ones, taking turns, on one sequence:
//
//   verify_benchmark MODEL [DRAFT_TOKENS]
//
// Every draft is accepted, so a recurrent layer also replays the whole draft before.

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "timed_sequence.h"

namespace chaski::engine {
namespace {

constexpr int kPromptTokens = 128, kRounds = 60, kBlockSize = 16, kMaxDraftTokens = 64;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void time_verifying(const std::string& path, int drafted) {
  if (drafted < 1 || drafted > kMaxDraftTokens)
    fail("a draft should have from 1 to {} tokens", kMaxDraftTokens);
  const EngineOptions options{{.model = path}, "cpu"};
  const model::Model model = without_draft_head(model::open_model(options));
  const std::unique_ptr<Runner> runner = open_device_runner(model, options);
  const int context = kPromptTokens + kRounds * (1 + drafted),
            blocks = divide_up(context, kBlockSize);
  runner->load(
      {{.rows = kPromptTokens, .block_size = kBlockSize, .states = 2, .draft_tokens = drafted},
       context,
       2 * blocks});

  TimedSequence plain{0, blocks}, drafting{1, blocks};
  for (TimedSequence* sequence : {&plain, &drafting})
    sequence->run(kPromptTokens, 0, model.spec, *runner);
  std::vector<double> plain_seconds, ratios;
  for (int round = 0; round < kRounds; ++round) {
    plain_seconds.push_back(plain.run(1, 0, model.spec, *runner));
    ratios.push_back(drafting.run(1, drafted, model.spec, *runner) / plain_seconds.back());
  }
  fmt::print("a plain step takes {:.2f} ms, and one that verifies {} tokens {:.2f} times as long\n",
             1e3 * median_of(plain_seconds), drafted, median_of(ratios));
}

}  // namespace
}  // namespace chaski::engine

int main(int argc, char** argv) try {
  if (argc < 2) chaski::fail("usage: verify_benchmark MODEL [DRAFT_TOKENS]");
  chaski::engine::time_verifying(argv[1], argc > 2 ? std::stoi(argv[2]) : 3);
} catch (const std::exception& error) {
  chaski::write_log_line("error: ", error.what());
  return 1;
}
