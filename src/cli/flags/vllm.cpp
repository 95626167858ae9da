#include "cli/flags/vllm.h"

#include <array>

#include "base/error.h"
#include "base/log.h"

namespace chaski::cli {
namespace {

struct Inert {
  const char* name;
  const char* reason;
};

constexpr auto kSwitches = std::to_array<Inert>({
    {"--trust-remote-code", "no checkpoint's code runs"},
    {"--enable-chunked-prefill", "prompts are always cut to fit a step"},
    {"--disable-async-output-proc", "output never holds up a step"},
    {"--disable-custom-all-reduce", "the all-reduce is always NCCL's"},
    {"--disable-log-stats", "statistics are only served, at /metrics"},
    {"--use-v2-block-manager", "there is one block pool"},
    {"--worker-use-ray", "chaski starts its own ranks"},
});

constexpr auto kValues = std::to_array<Inert>({
    {"--swap-space", "a preempted sequence is computed again, not swapped"},
    {"--distributed-executor-backend", "chaski starts its own ranks"},
    {"--max-parallel-loading-workers", "each rank loads only its share, and all at once"},
    {"--max-seq-len-to-capture", "graphs serve every length"},
    {"--num-scheduler-steps", "the next step is always prepared during this one"},
    {"--ngram-prompt-lookup-max", "the longest match of 2 to 8 tokens is taken"},
    {"--ngram-prompt-lookup-min", "the longest match of 2 to 8 tokens is taken"},
    {"--tokenizer-mode", "there is one tokenizer"},
});

}  // namespace

void VllmFlags::declare(Flags& flags) {
  flags.heading("For vLLM's command lines");
  flags.value("--pipeline-parallel-size", pipeline_parallel_size_, "Only 1");
  for (const auto& [name, reason] : kSwitches)
    flags.toggle(name, switches_[name], fmt::format("Changes nothing: {}", reason));
  for (const auto& [name, reason] : kValues)
    flags.value(name, values_[name], fmt::format("Changes nothing: {}", reason));
}

void VllmFlags::report() const {
  if (pipeline_parallel_size_ != 1)
    fail("there is no pipeline parallelism; use --tensor-parallel-size, which also spans hosts");
  for (const auto& [name, reason] : kSwitches) {
    if (switches_.at(name)) log_note("{} changes nothing: {}", name, reason);
  }
  for (const auto& [name, reason] : kValues) {
    if (!values_.at(name).empty()) log_note("{} changes nothing: {}", name, reason);
  }
}

}  // namespace chaski::cli
