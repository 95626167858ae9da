#include "bench/scenario.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "base/progress.h"
#include "base/random.h"
#include "base/stopwatch.h"

namespace chaski::bench {
namespace {

constexpr int kEvenSteps = 5;
constexpr int kSearchSteps = 5;
constexpr double kLongestWait = 0.1;

Trial run_trial(Target& target, const std::vector<Request>& requests, std::optional<double> rate,
                std::uint64_t seed) {
  const std::size_t count = requests.size();
  const std::vector<double> due =
      rate ? poisson_arrivals(count, *rate, seed) : std::vector<double>(count);
  std::vector<std::optional<double>> first_token(count);
  Progress progress(rate ? fmt::format("{:.3g} requests/s", *rate) : "all at once", count,
                    Progress::Unit::Items);
  Trial trial{rate};
  const Stopwatch clock;
  for (std::size_t sent = 0; trial.ttft.sorted.size() < count;) {
    for (; sent < count && due[sent] <= clock.seconds(); ++sent)
      target.send(static_cast<int>(sent), requests[sent]);
    const double idle = sent < count ? due[sent] - clock.seconds() : kLongestWait;
    const std::vector<Target::News> news = target.wait(std::clamp(idle, 0.0, kLongestWait));
    const double now = trial.seconds = clock.seconds();
    for (const auto& [request, tokens, has_ended] : news) {
      const double first = first_token[request].value_or(now);
      if (tokens > 0) first_token[request] = first;
      if (!has_ended) continue;
      trial.input_tokens += std::ssize(requests[request].prompt);
      trial.output_tokens += tokens;
      trial.ttft.sorted.push_back(1e3 * (first - due[request]));
      if (tokens > 1) trial.tpot.sorted.push_back(1e3 * (now - first) / (tokens - 1));
      progress.add(1);
    }
  }
  std::ranges::sort(trial.ttft.sorted);
  std::ranges::sort(trial.tpot.sorted);
  return trial;
}

}  // namespace

double Latencies::mean() const {
  return sorted.empty() ? 0 : std::reduce(sorted.begin(), sorted.end()) / sorted.size();
}

double Latencies::at(double percentile) const {
  if (sorted.empty()) return 0;
  return sorted[static_cast<std::size_t>(std::ceil(percentile * sorted.size() / 100)) - 1];
}

bool Trial::meets(const ScenarioOptions& limits) const {
  const auto is_within = [&](const Latencies& latencies, std::optional<double> limit) {
    return !limit || latencies.at(limits.percentile) <= *limit;
  };
  return is_within(ttft, limits.max_ttft_ms) && is_within(tpot, limits.max_tpot_ms);
}

std::optional<double> LoadTest::highest_rate_within(const ScenarioOptions& limits) const {
  std::optional<double> highest;
  for (const Trial& trial : trials) {
    if (trial.rate && trial.meets(limits)) highest = trial.rate;
  }
  return highest;
}

std::vector<double> poisson_arrivals(std::size_t count, double rate, std::uint64_t seed) {
  std::vector<double> times(count);
  for (std::size_t i = 1; i < count; ++i)
    times[i] = times[i - 1] - std::log1p(-random_fraction(seed, i)) / rate;
  return times;
}

LoadTest run_scenario(const BenchOptions& options, const Audience& audience, Target& target,
                      std::uint64_t seed) {
  const ScenarioOptions& load = options.load;
  LoadTest test{target.description(),
                options.load.hardware.empty() ? target.hardware() : options.load.hardware};
  // Each trial has new prompts, for a server's prefix cache, and the same pattern of arrivals.
  std::uint64_t draws = 0;
  const auto new_requests = [&] {
    return make_workload(options, audience, random_bits(seed, draws++)).requests;
  };
  const auto run = [&](std::optional<double> rate) -> const Trial& {
    return test.trials.emplace_back(run_trial(target, new_requests(), rate, seed));
  };
  run_trial(target, {{new_requests()[0].prompt, {.max_tokens = 1}}}, std::nullopt, seed);

  for (const double rate : load.request_rate) run(rate);
  if (load.request_rate.empty()) {
    // A short trial could meet the limits at a rate that cannot be kept up, so none goes above
    // this.
    double failing = run(std::nullopt).requests_per_second();
    if (load.has_limits()) {
      double passing = 0;
      for (int step = 0; step < kSearchSteps; ++step) {
        const double rate = (passing + failing) / 2;
        (run(rate).meets(load) ? passing : failing) = rate;
      }
    } else if (load.scenario == "server") {
      for (int step = 1; step <= kEvenSteps; ++step) run(failing * step / kEvenSteps);
    }
  }
  std::ranges::sort(test.trials, {},
                    [](const Trial& trial) { return trial.rate.value_or(HUGE_VAL); });
  return test;
}

}  // namespace chaski::bench
