#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/operations.h"
#include "ops/sigmoid.h"

// The operations on several residual streams.
namespace chaski::backend::cpu {

void CpuOps::norm_streams(View streams, const Norm& norm, int count, View out) {
  const auto& own = static_cast<const PaddedNorm&>(norm);
  const int width = own.size / count;
  for_each_row(streams, [&](int row) {
    for (int first = 0; first < own.size; first += width) {
      state_.kernels.normalize({rows_of(streams).row(row) + first, rows_of(out).row(row) + first,
                                width, &own.scale[first], nullptr, own.epsilon});
    }
  });
}

void CpuOps::mix_streams(View streams, View gates, View out) {
  const int all = rows_of(streams).columns(), width = rows_of(out).columns(), count = all / width;
  const float share = 1 / static_cast<float>(count);
  for_each_row(streams, [&](int row) {
    float* gated = rows_of(gates).row(row);
    state_.kernels.activate(ops::Activation::Sigmoid, gated, rows_of(streams).row(row), all, gated);
    float* mean = rows_of(out).row(row);
    std::fill_n(mean, width, 0.0F);
    for (int first = 0; first < all; first += width) {
      for (int i = 0; i < width; ++i) mean[i] += share * gated[first + i];
    }
  });
}

void CpuOps::add_to_streams(View in, View gates, int first, View streams) {
  const int width = rows_of(in).columns(), count = rows_of(streams).columns() / width;
  for_each_row(in, [&](int row) {
    const float* terms = rows_of(in).row(row);
    for (int stream = 0; stream < count; ++stream) {
      const float factor = 2 * ops::sigmoid(rows_of(gates).row(row)[first + stream]);
      float* sums = rows_of(streams).row(row) + stream * width;
      for (int i = 0; i < width; ++i) sums[i] += factor * terms[i];
    }
  });
}

void CpuOps::gate_value(View queries, View value, View keys) {
  constexpr float kSmallestScore = 1e-6F;
  const int width = rows_of(value).columns();
  for_each_row(keys, [&](int row) {
    const float* values = rows_of(value).row(row);
    for (int first = 0; first < rows_of(keys).columns(); first += width) {
      float* key = rows_of(keys).row(row) + first;
      const float score =
          std::inner_product(key, key + width, rows_of(queries).row(row) + first, 0.0F) /
          std::sqrt(static_cast<float>(width));
      const float root = score == 0 ? 0 : std::sqrt(std::max(std::abs(score), kSmallestScore));
      const float gate = ops::sigmoid(std::copysign(root, score));
      for (int i = 0; i < width; ++i) key[i] = gate * values[i];
    }
  });
}

}  // namespace chaski::backend::cpu
