#pragma once

#include <string>
#include <vector>

#include "bench/bench.h"
#include "chaski/engine.h"

namespace chaski::bench {

/// Refuses flags that do not describe one workload.
void check(const BenchOptions& options);

std::vector<std::string> demo_prompts(const std::string& name);

/// `seed` decides random prompts.
std::vector<Request> make_requests(const BenchOptions& options, const Engine& engine,
                                   std::uint64_t seed);

}  // namespace chaski::bench
