#include "train/operations/norm.h"

#include <cmath>

#include "train/compute/vectors.h"

namespace chaski::train {
namespace {

/// Rows that share a partial sum of the weights' gradients.
constexpr int kRowsTogether = 32;

std::vector<float> weights_of(const Norm& norm) {
  std::vector<float> weights(norm.size + RowPool::kPadding, norm.offset);
  if (norm.scale != nullptr) add_scaled(norm.scale->value.data, 1, norm.size, weights.data());
  return weights;
}

Rows normalized(const Workspace& workspace, const Norm& norm, const Rows& in, Rows out) {
  const std::vector<float> weights = weights_of(norm);
  const float* bias = norm.bias != nullptr ? norm.bias->value.data : nullptr;
  workspace.for_each_row(in.rows, [&](int row) {
    for (int first = 0; first < in.columns; first += norm.size)
      workspace.kernels().normalize(
          {in[row] + first, out[row] + first, norm.size, weights.data(), bias, norm.epsilon});
  });
  return out;
}

float mean_of(const float* values, int count) {
  return static_cast<float>(std::accumulate(values, values + count, 0.0) / count);
}

/// With n = (x − mean) / deviation and g = gradient × weights, the gradient of x is
/// (g − mean(g) − n × mean(g × n)) / deviation. Only LayerNorm takes the means of x and g off.
void backward(Workspace& workspace, const Norm& norm, const Rows& in, const Rows& gradient,
              const Gradient& of_input) {
  const int size = norm.size, groups = divide_up(in.rows, kRowsTogether);
  const bool centres = norm.bias != nullptr;
  const bool is_trained = norm.scale != nullptr && norm.scale->gradient;
  const std::vector<float> weights = weights_of(norm);
  const Rows scratch = workspace.scratch(2 * size);
  const Rows in_sums = of_input ? of_input.sums(workspace) : Rows();
  const Rows partial_sums =
      is_trained ? workspace.zeroed(workspace.matrix(
                       groups, 2 * size, divide_up(workspace.max_tokens(), kRowsTogether)))
                 : Rows();
  const auto add_run = [&](int group, int row, int first, float* __restrict n,
                           float* __restrict g) {
    const float *x = in[row] + first, *own = gradient[row] + first;
    const float mean = centres ? mean_of(x, size) : 0;
    for (int i = 0; i < size; ++i) n[i] = x[i] - mean;
    const float inverse = 1 / std::sqrt(dot(n, n, size) / static_cast<float>(size) + norm.epsilon);
    for (int i = 0; i < size; ++i) {
      n[i] *= inverse;
      g[i] = own[i] * weights[i];
    }
    if (is_trained) {
      float* sums = partial_sums[group];
      for (int i = 0; i < size; ++i) sums[i] += own[i] * n[i];
      add_scaled(own, 1, size, sums + size);
    }
    if (!of_input) return;
    const float shift = centres ? mean_of(g, size) : 0,
                along = dot(g, n, size) / static_cast<float>(size);
    float* sums = in_sums[row] + first;
    for (int i = 0; i < size; ++i) sums[i] += (g[i] - shift - n[i] * along) * inverse;
  };
  workspace.for_each(groups, [&](int group, int thread) {
    for (int row = group * kRowsTogether; row < std::min(in.rows, (group + 1) * kRowsTogether);
         ++row) {
      for (int first = 0; first < in.columns; first += size)
        add_run(group, row, first, scratch[thread], scratch[thread] + size);
    }
  });
  if (!is_trained) return;
  workspace.for_each(centres ? 2 : 1, [&](int part, int /*thread*/) {
    float* sums = (part == 0 ? norm.scale : norm.bias)->gradient.sums(workspace).data;
    for (int group = 0; group < groups; ++group)
      add_scaled(partial_sums[group] + part * size, 1, size, sums);
  });
}

Tape::Backward backward_of(Workspace& workspace, const Norm& norm, const Tensor& in) {
  return [&workspace, norm, kept = in.kept(), target = in.gradient](const Rows& gradient) {
    backward(workspace, norm, kept(), gradient, target);
  };
}

}  // namespace

Tensor Norm::forward(Tape& tape, const Tensor& in) const {
  Workspace& workspace = tape.workspace();
  const auto make = [&workspace, norm = *this, kept = in.kept()] {
    const Rows values = kept();
    return normalized(workspace, norm, values, workspace.token_rows(values.rows, values.columns));
  };
  return tape.cheap_result(make, in.gradient || (scale != nullptr && scale->gradient),
                           backward_of(workspace, *this, in));
}

Tensor Norm::forward_weights(Tape& tape, const Tensor& in) const {
  Workspace& workspace = tape.workspace();
  Tensor out =
      tape.result(normalized(workspace, *this, in.value, workspace.matrix(in.rows(), in.columns())),
                  static_cast<bool>(in.gradient), backward_of(workspace, *this, in));
  if (out.gradient)
    out.gradient.replace(workspace.zeroed(workspace.matrix(in.rows(), in.columns())));
  return out;
}

}  // namespace chaski::train
