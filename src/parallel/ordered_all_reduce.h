#pragma once

#include "parallel/group.h"

namespace chaski::parallel {

/// Adds up the ranks' values in the order of the ranks. MPI_Allreduce would choose its order by the
/// size of the message, and so a row's bits would depend on its batch.
class OrderedAllReduce {
 public:
  static constexpr std::size_t kMaxValuesAtOnce = 1 << 18;

  explicit OrderedAllReduce(Group& group) : group_(group) {}

  void sum(std::span<float> values);

 private:
  void sum_on_each_rank(std::span<float> values);
  void sum_a_part_on_each_rank(std::span<float> values);
  /// Leaves the sums of the ranks' `count` values at the start of `received_`.
  std::span<const float> add_received(std::size_t count);

  Group& group_;
  std::vector<float> received_ = std::vector<float>(kMaxValuesAtOnce);
};

}  // namespace chaski::parallel
