#include "plan/roofline.h"

#include <algorithm>
#include <cmath>

namespace chaski::plan {
namespace {

double seconds(double amount, std::optional<double> peak, double share) {
  return peak ? amount / (*peak * share) : 0;
}

}  // namespace

Roofline::Roofline(const model::Model& share, const Peaks& peaks, const Efficiencies& efficiencies,
                   Lengths lengths, int step_rows)
    : spec_(share.spec),
      cost_(footprint_of(spec_, share.weights, share.cache_type)),
      peaks_(peaks),
      shares_(efficiencies),
      lengths_(lengths),
      step_rows_(step_rows) {}

Time Roofline::first_token(int others) const {
  return run(others, 1);
}

Time Roofline::steady(int sequences) const {
  const double prompts = 1.0 * sequences / lengths_.output;
  const double decoding = sequences - prompts;
  // A prompt comes whole, so with few sequences most steps have none.
  const double mixed = std::min(1.0, prompts);
  const Time with = run(std::max(0.0, sequences - prompts / mixed), prompts / mixed);
  const Time without = run(std::ceil(decoding), 0);
  const auto mean = [&](double Time::* part) {
    return std::lerp(without.*part, with.*part, mixed);
  };
  return {mean(&Time::bandwidth), mean(&Time::arithmetic), mean(&Time::link), mean(&Time::latency)};
}

bool Roofline::lacks_a_figure() const {
  return !peaks_.bytes || !peaks_.matmuls || !peaks_.attention || (spec_.ranks > 1 && !peaks_.link);
}

Time Roofline::run(double decoding, double prompts) const {
  const double input = lengths_.input;
  const double rows = decoding + prompts * input;
  const double steps = std::max(1.0, std::ceil(rows / step_rows_));
  const double sustained =
      shares_.gemm * shares_.serving * (peaks_.arithmetic == "int8" ? shares_.int8 : 1);
  Time time{.latency = steps * spec_.layer_count() * shares_.layer_us / 1e6};
  const auto add = [&](double bytes, double computing) {
    const double reading = seconds(bytes, peaks_.bytes, shares_.bandwidth);
    time.bandwidth += reading * (reading >= computing ? 1 : 1 - shares_.overlap);
    time.arithmetic += computing * (reading < computing ? 1 : 1 - shares_.overlap);
  };
  const auto attending = [&](double pairs) {
    return seconds(pairs * cost_.attention_operations, peaks_.attention,
                   shares_.gemm * shares_.attention);
  };

  add(steps * step_bytes(spec_, cost_, rows / steps),
      seconds(rows * cost_.token_operations, peaks_.matmuls,
              sustained * (peaks_.arithmetic == "fp8" ? shares_.fp8 : 1)) +
          seconds((decoding + prompts) * cost_.output_operations, peaks_.head, sustained));
  const double cached = decoding * visible_positions(spec_, input + lengths_.output / 2.0);
  add(cached * cost_.kv_bytes_per_token, attending(cached));
  add((decoding + prompts) * cost_.state_step_bytes,
      seconds(rows * cost_.recurrent_operations, peaks_.attention,
              shares_.gemm * shares_.attention));
  add(0, attending(prompts * attended_pairs(spec_, input)));

  if (spec_.ranks == 1) return time;
  // Twice a layer, a ring passes each 16-bit row around once to sum it and once to share it.
  const double sums = 2.0 * spec_.layer_count();
  const double sent = sums * rows * spec_.hidden * 2 * 2 * (spec_.ranks - 1) / spec_.ranks;
  time.link = seconds(sent, peaks_.link, shares_.link) + steps * sums * shares_.all_reduce_us / 1e6;
  return time;
}

}  // namespace chaski::plan
