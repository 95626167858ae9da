#include "ops/weights.h"

namespace chaski::ops {
namespace {

std::vector<float> picked(const std::vector<float>& rows, int width, const std::vector<int>& kept) {
  std::vector<float> result;
  for (std::size_t start = 0; start < rows.size(); start += width) {
    for (const int column : kept) result.push_back(rows[start + column]);
  }
  return result;
}

}  // namespace

LowRank LowRank::with_inputs(const std::vector<int>& kept) const {
  return {rank, static_cast<int>(kept.size()), outputs, picked(a, inputs, kept), b};
}

LowRank LowRank::with_outputs(const std::vector<int>& kept) const {
  return {rank, inputs, static_cast<int>(kept.size()), a, picked(b, outputs, kept)};
}

}  // namespace chaski::ops
