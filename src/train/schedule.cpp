#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "base/error.h"
#include "base/units.h"
#include "quant/weight_rows.h"

namespace chaski::train {

std::vector<int> shuffled(int count, std::uint32_t seed) {
  std::vector<int> order = quant::Range{0, count}.members();
  std::mt19937 random(seed);
  for (int i = 0; i + 1 < count; ++i) std::swap(order[i], order[i + random() % (count - i)]);
  return order;
}

Schedule::Schedule(ScheduleOptions options, int examples, int ranks, int seed)
    : options_(std::move(options)),
      examples_(examples),
      seed_(seed),
      per_batch_(options_.batch_size * ranks),
      per_update_(static_cast<int>(
          std::min<std::int64_t>(examples, std::int64_t{1} * per_batch_ * options_.accumulation))),
      steps_per_epoch_(divide_up(examples, per_update_)) {
  constexpr double kMaxSteps = 1 << 30;
  const double steps = options_.max_steps > 0
                           ? options_.max_steps
                           : std::ceil(options_.num_train_epochs * steps_per_epoch_);
  if (steps > kMaxSteps)
    fail("num_train_epochs makes {} updates, and the most is {}", steps, kMaxSteps);
  total_steps_ = static_cast<int>(steps);
}

int Schedule::as_steps(double amount) const {
  return static_cast<int>(amount < 1 ? std::ceil(amount * total_steps_) : amount);
}

double Schedule::rate_of(int step) const {
  const std::string& kind = options_.lr_scheduler_type;
  const int done = step - 1, warmup = kind == "constant" ? 0 : as_steps(options_.warmup);
  if (done < warmup) return options_.learning_rate * done / warmup;
  const double share = static_cast<double>(done - warmup) / std::max(1, total_steps_ - warmup);
  if (kind == "cosine")
    return options_.learning_rate * (1 + std::cos(std::numbers::pi * share)) / 2;
  return options_.learning_rate * (kind == "linear" ? 1 - share : 1);
}

double Schedule::epochs_after(int step) const {
  const int whole = step / steps_per_epoch_;
  return whole + static_cast<double>(step % steps_per_epoch_) * options_.accumulation /
                     divide_up(examples_, per_batch_);
}

std::vector<int> Schedule::examples_of(int step) {
  const int epoch = (step - 1) / steps_per_epoch_,
            first = (step - 1) % steps_per_epoch_ * per_update_;
  if (std::exchange(ordered_epoch_, epoch) != epoch)
    order_ = options_.shuffles ? shuffled(examples_, static_cast<std::uint32_t>(seed_) + epoch)
                               : quant::Range{0, examples_}.members();
  return {order_.begin() + first, order_.begin() + std::min(examples_, first + per_update_)};
}

int Schedule::steps_between(const Interval& interval) const {
  return interval.is_each_epoch ? steps_per_epoch_ : as_steps(interval.steps);
}

bool Schedule::is_due(const Interval& interval, int step) const {
  const int steps = steps_between(interval);
  return steps > 0 && (step % steps == 0 || step == total_steps_);
}

}  // namespace chaski::train
