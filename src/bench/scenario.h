#pragma once

#include "bench/target.h"
#include "bench/workload.h"

namespace chaski::bench {

/// Milliseconds, in rising order.
struct Latencies {
  std::vector<double> sorted;

  double mean() const;
  /// The least that so many percent are no longer than. It is 0 if there are none.
  double at(double percentile) const;
};

/// A workload at one rate.
struct Trial {
  std::optional<double> rate;  ///< requests a second; none if all came at once
  double seconds = 0;
  std::int64_t input_tokens = 0, output_tokens = 0;
  Latencies ttft;  ///< from when a request was due, so a late sender hides nothing
  Latencies tpot;

  double requests_per_second() const { return ttft.sorted.size() / seconds; }
  bool meets(const ScenarioOptions& limits) const;
};

struct LoadTest {
  std::string target;
  std::string hardware;       ///< empty if it is not known
  std::vector<Trial> trials;  ///< by rate, and the one with none last

  std::optional<double> highest_rate_within(const ScenarioOptions& limits) const;
};

/// The seconds at which requests come at random, at a mean `rate`. The first comes at once.
std::vector<double> poisson_arrivals(std::size_t count, double rate, std::uint64_t seed);

/// With no rates given, a server's are shares of its offline rate: a search if there are limits, or
/// else even steps.
LoadTest run_scenario(const BenchOptions& options, const Audience& audience, Target& target,
                      std::uint64_t seed);

}  // namespace chaski::bench
