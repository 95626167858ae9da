#include "cli/flags/vllm.h"

#include "base/error.h"
#include "base/log.h"
#include "engine/inert_options.h"
#include "engine/speculative_config.h"

namespace chaski::cli {

using engine::InertOption;

void VllmFlags::declare(Flags& flags) {
  flags.heading("For vLLM's command lines");
  flags.value("--speculative-config", speculative_config_,
              "JSON with method, model and num_speculative_tokens");
  flags.value("--pipeline-parallel-size", pipeline_parallel_size_, "Only 1");
  for (const auto& [name, kind, reason] : engine::kInertOptions) {
    const std::string flag = fmt::format("--{}", name);
    const std::string help = fmt::format("Changes nothing: {}", reason);
    if (kind == InertOption::Flag::Switch) flags.toggle(flag, inert_[name].is_on, help);
    if (kind == InertOption::Flag::Value) flags.value(flag, inert_[name].value, help);
  }
}

void VllmFlags::apply(EngineOptions& options) const {
  if (pipeline_parallel_size_ != 1)
    fail("there is no pipeline parallelism; use --tensor-parallel-size, which also spans hosts");
  if (!speculative_config_.empty()) engine::apply_speculative_config(speculative_config_, options);
  for (const auto& [name, kind, reason] : engine::kInertOptions) {
    const auto given = inert_.find(name);
    if (given != inert_.end() && (given->second.is_on || !given->second.value.empty()))
      log_note("--{} changes nothing: {}", name, reason);
  }
}

}  // namespace chaski::cli
