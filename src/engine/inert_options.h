#pragma once

#include <array>
#include <string_view>

namespace chaski::engine {

/// One of vLLM's engine arguments that changes nothing here. The program and Python both accept it,
/// and say why it has no effect.
struct InertOption {
  enum class Flag {
    Switch,
    Value,
    OfTheServer,  ///< the server has such a flag, so it is inert only in Python
  };

  std::string_view name;  ///< as a flag, without the dashes before it
  Flag flag;
  std::string_view reason;
};

inline constexpr auto kInertOptions = [] {
  using enum InertOption::Flag;
  constexpr std::string_view kOwnRanks = "chaski starts its own ranks";
  constexpr std::string_view kLongestMatch = "the longest match of 2 to 8 tokens is taken";
  constexpr std::string_view kOfServe = "it is a flag of chaski serve";
  return std::to_array<InertOption>({
      {"trust-remote-code", Switch, "no checkpoint's code runs"},
      {"enable-chunked-prefill", Switch, "prompts are always cut to fit a step"},
      {"disable-async-output-proc", Switch, "output never holds up a step"},
      {"disable-custom-all-reduce", Switch, "the all-reduce is always NCCL's"},
      {"disable-log-stats", Switch, "statistics are only served, at /metrics"},
      {"use-v2-block-manager", Switch, "there is one block pool"},
      {"worker-use-ray", Switch, kOwnRanks},
      {"swap-space", Value, "a preempted sequence is computed again, not swapped"},
      {"distributed-executor-backend", Value, kOwnRanks},
      {"max-parallel-loading-workers", Value, "each rank loads only its share, and all at once"},
      {"max-seq-len-to-capture", Value, "graphs serve every length"},
      {"num-scheduler-steps", Value, "the next step is always prepared during this one"},
      {"ngram-prompt-lookup-max", Value, kLongestMatch},
      {"ngram-prompt-lookup-min", Value, kLongestMatch},
      {"prompt-lookup-max", Value, kLongestMatch},
      {"prompt-lookup-min", Value, kLongestMatch},
      {"tokenizer-mode", Value, "there is one tokenizer"},
      {"disable-log-requests", OfTheServer, kOfServe},
      {"max-cpu-loras", OfTheServer, kOfServe},
      {"max-logprobs", OfTheServer, kOfServe},
  });
}();

}  // namespace chaski::engine
