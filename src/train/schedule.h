#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace chaski::train {

/// How often something is done. A number of `steps` below 1 is a share of all updates.
struct Interval {
  double steps = 0;  ///< 0 for never
  bool is_each_epoch = false;
};

struct ScheduleOptions {
  double learning_rate;
  std::string lr_scheduler_type;
  double warmup;  ///< updates, or below 1 a share of them
  double num_train_epochs;
  int max_steps;  ///< wins over the epochs if it is above 0
  int batch_size, accumulation, eval_batch_size;
  bool shuffles;
  Interval logging, saving, evaluation;
  bool logs_first_step, evaluates_on_start;
};

/// The order of PyTorch's `randperm` with that seed.
std::vector<int> shuffled(int count, std::uint32_t seed);

/// What each update does, as in transformers' Trainer. Updates count from 1.
class Schedule {
 public:
  Schedule(ScheduleOptions options, int examples, int ranks, int seed);

  int total_steps() const { return total_steps_; }
  /// Over all ranks.
  int examples_per_update() const { return per_update_; }

  double rate_of(int step) const;
  double epochs_after(int step) const;
  /// The numbers of its examples.
  std::vector<int> examples_of(int step);

  /// The interval in updates, or 0.
  int steps_between(const Interval& interval) const;
  bool is_due(const Interval& interval, int step) const;

 private:
  /// `amount` is a count, or below 1 a share of all updates.
  int as_steps(double amount) const;

  ScheduleOptions options_;
  int examples_, seed_;
  int per_batch_, per_update_, steps_per_epoch_, total_steps_;
  int ordered_epoch_ = -1;
  std::vector<int> order_;
};

}  // namespace chaski::train
