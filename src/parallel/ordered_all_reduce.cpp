#include "parallel/ordered_all_reduce.h"

#include <algorithm>

namespace chaski::parallel {
namespace {

// Up to so many from all ranks together, one exchange is quicker than two smaller ones.
constexpr std::size_t kMaxGatheredValues = 1 << 15;

std::byte* bytes_of(std::span<float> values) {
  return std::as_writable_bytes(values).data();
}

}  // namespace

void OrderedAllReduce::sum(std::span<float> values) {
  const std::size_t ranks = group_.size();
  while (values.size() >= ranks && values.size() * ranks > kMaxGatheredValues) {
    const std::size_t count = std::min(values.size(), kMaxValuesAtOnce) / ranks * ranks;
    sum_a_part_on_each_rank(values.first(count));
    values = values.subspan(count);
  }
  if (!values.empty()) sum_on_each_rank(values);
}

void OrderedAllReduce::sum_on_each_rank(std::span<float> values) {
  received_.resize(std::max(received_.size(), values.size() * group_.size()));
  group_.all_gather(std::as_bytes(values), bytes_of(received_));
  std::ranges::copy(add_received(values.size()), values.begin());
}

void OrderedAllReduce::sum_a_part_on_each_rank(std::span<float> values) {
  group_.all_to_all(std::as_bytes(values), bytes_of(received_));
  group_.all_gather(std::as_bytes(add_received(values.size() / group_.size())), bytes_of(values));
}

std::span<const float> OrderedAllReduce::add_received(std::size_t count) {
  for (int rank = 1; rank < group_.size(); ++rank) {
    for (std::size_t i = 0; i < count; ++i) received_[i] += received_[rank * count + i];
  }
  return std::span(received_).first(count);
}

}  // namespace chaski::parallel
