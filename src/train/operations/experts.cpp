#include "train/operations/experts.h"

#include <cmath>

#include "ops/sigmoid.h"
#include "train/compute/vectors.h"
#include "train/operations/elementwise.h"

namespace chaski::train {
namespace {

/// One pass through a layer's experts, which go one after another.
class Mixture {
 public:
  Mixture(Workspace& workspace, const RoutedExperts& layer, const Rows& logits)
      : workspace_(workspace),
        layer_(layer),
        chosen_(layer.routing.chosen),
        width_(layer.experts[0].down->inputs()),
        logits_(logits),
        routes_(workspace.token_rows(logits.rows, 2 * chosen_)),
        expanded_(
            workspace.matrix(logits.rows * chosen_, 2 * width_, workspace.max_tokens() * chosen_)),
        pairs_(layer.experts.size()) {
    workspace.for_each_row(logits.rows,
                           [&](int row) { layer.chooser.choose(logits.row(row), routes_[row]); });
    const bool is_dry = workspace.threads() == nullptr;
    for (int row = 0; row < logits.rows; ++row) {
      for (int place = 0; place < chosen_; ++place)
        pairs_[is_dry ? place : expert_of({row, place})].push_back({row, place});
    }
  }

  Rows forward(const Rows& in) const {
    Rows out = workspace_.zeroed(workspace_.token_rows(in.rows, in.columns));
    for_each_expert(
        [&](const RoutedExperts::Expert& expert, const Pairs& pairs, const Rows& expanded) {
          const Rows own = gathered(in, pairs);
          expert.gate_and_up->forward(workspace_, own, expanded);
          expert.down->forward(workspace_, activated(expanded), own);
          workspace_.for_each_row(own.rows, [&](int i) {
            add_scaled(own[i], weight_of(pairs[i]), own.columns, out[pairs[i].row]);
          });
        });
    return out;
  }

  void backward(const Rows& gradient, const Gradient& of_input, const Gradient& of_logits) const {
    const Rows of_weights = workspace_.token_rows(gradient.rows, chosen_);
    for_each_expert([&](const RoutedExperts::Expert& expert, const Pairs& pairs,
                        const Rows& expanded) {
      const Rows own = gathered(gradient, pairs), products = activated(expanded);
      const Rows of_products = workspace_.token_rows(own.rows, width_);
      const Rows of_expanded = workspace_.zeroed(workspace_.token_rows(own.rows, 2 * width_));
      expert.down->backward(workspace_, own, of_products, Write::Replace);
      const std::vector<float>& bias = expert.down->bias();
      workspace_.for_each_row(own.rows, [&](int i) {
        // This is gradient · expert(in), for which the expert's output need not be kept.
        of_weights[pairs[i].row][pairs[i].place] =
            dot(of_products[i], products[i], width_) + dot(bias.data(), own[i], std::ssize(bias));
        for (float& value : of_products.row(i)) value *= weight_of(pairs[i]);
        workspace_.kernels().training.gate_backward(
            {layer_.gating, expanded[i], expanded[i] + width_, of_products[i], of_expanded[i],
             of_expanded[i] + width_, width_});
      });
      if (!of_input) return;
      expert.gate_and_up->backward(workspace_, of_expanded, own, Write::Replace);
      const Rows sums = of_input.sums(workspace_);
      workspace_.for_each_row(
          own.rows, [&](int i) { add_scaled(own[i], 1, own.columns, sums[pairs[i].row]); });
    });
    if (!of_logits) return;
    const Rows sums = of_logits.sums(workspace_);
    workspace_.for_each_row(sums.rows,
                            [&](int row) { route_backward(row, of_weights[row], sums[row]); });
  }

 private:
  /// A row, and the place of an expert among its choices.
  struct Pair {
    int row, place;
  };
  using Pairs = std::vector<Pair>;

  int expert_of(Pair pair) const { return static_cast<int>(routes_[pair.row][pair.place]); }
  float weight_of(Pair pair) const { return routes_[pair.row][chosen_ + pair.place]; }

  /// Calls `visit(expert, its pairs, their gates and ups)`.
  void for_each_expert(const auto& visit) const {
    for (int index = 0, first = 0; const Pairs& pairs : pairs_) {
      const int count = std::ssize(pairs);
      if (count > 0) visit(layer_.experts[index], pairs, expanded_.some_rows(first, count));
      ++index;
      first += count;
    }
  }

  Rows gathered(const Rows& all, const Pairs& pairs) const {
    Rows own = workspace_.token_rows(std::ssize(pairs), all.columns);
    workspace_.for_each_row(own.rows,
                            [&](int i) { std::ranges::copy(all.row(pairs[i].row), own[i]); });
    return own;
  }

  Rows activated(const Rows& expanded) const {
    Tape forgetful(workspace_, false);
    const Tensor ups{expanded.some_columns(width_, width_)};
    return gate(forgetful, layer_.gating, {expanded.some_columns(0, width_)}, &ups).value;
  }

  /// A weight is a constant × score / total, where the total is of the chosen scores, of all
  /// scores, or 1. The choice itself has no gradient.
  void route_backward(int row, const float* of_weights, float* of_logits) const {
    const ops::Routing& routing = layer_.routing;
    const bool is_softmax = routing.scores == ops::Routing::Scores::Softmax;
    const float* logits = logits_[row];
    const float peak = std::ranges::max(logits_.row(row));
    const auto score = [&](int expert) {
      return is_softmax ? std::exp(logits[expert] - peak) : ops::sigmoid(logits[expert]);
    };
    const auto add_to_log_score = [&](int expert, float gradient) {
      of_logits[expert] += gradient * (is_softmax ? 1 : 1 - score(expert));
    };
    std::vector<int> in_total;
    float of_log_total = 0;
    for (int place = 0; place < chosen_; ++place) {
      const float own = of_weights[place] * weight_of({row, place});
      add_to_log_score(expert_of({row, place}), own);
      of_log_total -= own;
      if (routing.normalizes) in_total.push_back(expert_of({row, place}));
    }
    if (!routing.normalizes && is_softmax) in_total = quant::Range{0, routing.experts}.members();
    float total = 1e-20F;
    for (const int expert : in_total) total += score(expert);
    for (const int expert : in_total)
      add_to_log_score(expert, of_log_total * score(expert) / total);
  }

  Workspace& workspace_;
  const RoutedExperts& layer_;
  int chosen_, width_;
  Rows logits_, routes_;
  Rows expanded_;             ///< [pair, by expert][gate, up]
  std::vector<Pairs> pairs_;  ///< by expert
};

}  // namespace

Tensor RoutedExperts::forward(Tape& tape, const Tensor& in, const Tensor& logits) const {
  const Mixture mixture(tape.workspace(), *this, logits.value);
  return tape.result(
      mixture.forward(in.value), in.gradient || logits.gradient,
      [mixture, of_input = in.gradient, of_logits = logits.gradient](const Rows& gradient) {
        mixture.backward(gradient, of_input, of_logits);
      });
}

}  // namespace chaski::train
