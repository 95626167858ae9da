#include "train/operations/loss.h"

#include <cmath>
#include <limits>

#include "train/compute/vectors.h"
#include "train/operations/elementwise.h"

namespace chaski::train {
namespace {

constexpr int kMaxLogits = 1 << 24;
/// With fewer, reading the head's weights again for each piece would weigh.
constexpr int kMinPieceTokens = 128;

/// Returns the loss, and leaves `weight` times its gradient in the place of the logits.
float loss_of_row(const backend::cpu::Kernels& kernels, std::span<float> logits, TokenId target,
                  LogitScaling scaling, float weight, float* probabilities) {
  const int count = std::ssize(logits), padded = round_up(count, RowPool::kPadding);
  const auto [scale, cap] = scaling;
  if (scale != 1 || cap != 0) kernels.scale_and_cap(logits.data(), count, scale, cap);
  std::fill_n(logits.data() + count, padded - count, -std::numeric_limits<float>::infinity());
  const float peak = kernels.largest(logits.data(), padded);
  const float total = kernels.exponentials(logits.data(), padded, peak, 1, probabilities);
  const float loss = std::log(total) - (logits[target] - peak);

  scale_probabilities({probabilities, logits.size()}, 1 / total);
  probabilities[target] -= 1;
  const float curvature = cap != 0 ? 1 / (cap * cap) : 0;
  for (int i = 0; i < count; ++i)
    logits[i] = probabilities[i] * (1 - logits[i] * logits[i] * curvature) * (weight * scale);
  return loss;
}

}  // namespace

std::vector<float> cross_entropy(Tape& tape, const Pass& pass, const Tensor& hidden,
                                 const Linear& head, LogitScaling scaling, float weight) {
  Workspace& workspace = tape.workspace();
  std::vector<int> labelled;
  for (int row = 0; row < pass.size(); ++row) {
    if (pass.targets[row] != kNoLabel) labelled.push_back(row);
  }
  const int capacity =
      std::min(workspace.max_tokens(), std::max(kMinPieceTokens, kMaxLogits / head.outputs));
  const Rows scratch = workspace.scratch(head.outputs);
  std::vector<float> losses(pass.size());
  for (std::span<const int> rest = labelled; !rest.empty();) {
    const int left = std::ssize(rest), count = divide_up(left, divide_up(left, capacity));
    Tape own(workspace, tape.records());
    const Tensor logits = head.forward(own, pass, take_rows(own, hidden, rest.first(count)),
                                       workspace.matrix(count, head.outputs, capacity));
    workspace.for_each(count, [&](int i, int thread) {
      losses[rest[i]] = loss_of_row(workspace.kernels(), logits.value.row(i), pass.targets[rest[i]],
                                    scaling, weight, scratch[thread]);
    });
    if (logits.gradient) logits.gradient.replace(logits.value);
    own.backward();
    rest = rest.subspan(count);
  }
  return losses;
}

}  // namespace chaski::train
