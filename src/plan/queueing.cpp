#include "plan/queueing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace chaski::plan {
namespace {

constexpr double kLate = 0.01;
constexpr int kSearchSteps = 20;

/// The count of requests in a replica is a chain of births and deaths: `endings[n]` end each second
/// while n + 1 run, and the rest wait. Returns the count that is exceeded only `kLate` of the time.
double rare_count(const std::vector<double>& endings, double arrivals) {
  // Logarithms at first: the matmul of a thousand ratios overflows.
  std::vector<double> odds = {0};
  for (const double rate : endings) odds.push_back(odds.back() + std::log(arrivals / rate));
  const double largest = std::ranges::max(odds);
  for (double& odd : odds) odd = std::exp(odd - largest);

  const double busy = arrivals / endings.back();
  double beyond = odds.back() * busy / (1 - busy);
  const double allowed = kLate * std::reduce(odds.begin(), odds.end(), beyond);
  std::size_t count = endings.size();
  if (beyond > allowed) return count + std::log(allowed / beyond) / std::log(busy);
  while (count > 0 && (beyond += odds[count]) <= allowed) --count;
  return count;
}

}  // namespace

std::optional<Load> highest_load(const Roofline& roofline, int max_sequences,
                                 const LatencyLimits& limits) {
  const auto meets = [](double seconds, std::optional<double> limit) {
    return !limit || 1e3 * seconds <= *limit;
  };
  std::vector<double> endings;
  for (int running = 1; running <= max_sequences; ++running) {
    const double step = roofline.steady(running).total();
    // A lone request's later tokens wait for no prompt.
    if (!meets(running == 1 ? roofline.decoding(1).total() : step, limits.tpot_ms)) break;
    endings.push_back(running / step / roofline.lengths().output);
  }
  if (endings.empty() || !meets(roofline.first_token(0).total(), limits.ttft_ms))
    return std::nullopt;

  const int slots = static_cast<int>(endings.size());
  const auto late_first_token = [&](double arrivals) {
    const double ahead = rare_count(endings, arrivals);
    const int others = static_cast<int>(std::min<double>(ahead, slots - 1));
    // It waits for a slot, and for the step that has begun.
    return (ahead - others) / endings.back() + (others > 0 ? roofline.steady(others).total() : 0) +
           roofline.first_token(others).total();
  };
  double passing = 0, failing = endings.back();
  for (int step = 0; step < kSearchSteps; ++step) {
    const double rate = (passing + failing) / 2;
    (meets(late_first_token(rate), limits.ttft_ms) ? passing : failing) = rate;
  }
  return passing > 0 ? std::optional(Load{passing, slots}) : std::nullopt;
}

}  // namespace chaski::plan
