#include "backend/cpu/attention/softmax_rows.h"

#include <algorithm>
#include <cmath>

namespace chaski::backend::cpu {

SoftmaxRows::SoftmaxRows(float* memory, const AttentionTask& task)
    : tokens_(task.tokens),
      heads_(task.heads),
      head_size_(task.head_size),
      width_(padded_head_size(head_size_)),
      sums_{memory, memory + tokens_ * heads_ * width_, memory + tokens_ * heads_ * (width_ + 1)} {}

void SoftmaxRows::merge(const SoftmaxRows& later) const {
  for (int row = 0; row < tokens_ * heads_; ++row) {
    const float total = later.sums_.totals[row], peak = later.sums_.peaks[row];
    if (total == 0) continue;
    // If the row has seen nothing yet, its peak is −∞, and it takes the later sums exactly.
    const bool rises = peak > sums_.peaks[row];
    const float decay = std::exp(-std::abs(peak - sums_.peaks[row]));
    const float own_factor = rises ? decay : 1, later_factor = rises ? 1 : decay;
    float* own = sums_.outputs + row * width_;
    std::transform(own, own + width_, later.sums_.outputs + row * width_, own,
                   [=](float a, float b) { return a * own_factor + b * later_factor; });
    sums_.totals[row] = sums_.totals[row] * own_factor + total * later_factor;
    if (rises) sums_.peaks[row] = peak;
  }
}

void SoftmaxRows::finish(const float* sinks, float* out, std::size_t token_stride) const {
  for (int token = 0, row = 0; token < tokens_; ++token, out += token_stride) {
    for (int head = 0; head < heads_; ++head, ++row) {
      const float sink = sinks != nullptr ? std::exp(sinks[head] - sums_.peaks[row]) : 0;
      const float factor = 1 / (sums_.totals[row] + sink);
      const float* own = sums_.outputs + row * width_;
      std::transform(own, own + head_size_, out + head * head_size_,
                     [=](float sum) { return sum * factor; });
    }
  }
}

}  // namespace chaski::backend::cpu
