#include "train/operations/delta_net.h"

#include <cmath>

#include "ops/sigmoid.h"
#include "train/compute/vectors.h"
#include "train/operations/attention.h"

namespace chaski::train {
namespace {

/// The backward pass keeps the state before each run of so many tokens, and all within one run.
constexpr int kRunTokens = 32;

/// Adds to each row of `out` the taps times earlier rows of `in`, or with `direction` 1, later
/// ones.
void add_convolved(const Workspace& workspace, const Pass& pass, const std::vector<float>& taps,
                   const Rows& in, int direction, const Rows& out) {
  const int count = static_cast<int>(taps.size()) / in.columns;
  workspace.for_each_row(out.rows, [&](int row) {
    float* __restrict sums = out[row];
    for (int distance = 0; distance < count; ++distance) {
      const int other = row + direction * distance, later = std::max(row, other);
      if (later >= in.rows || pass.positions[later] < distance) break;
      const float* weights = &taps[(count - 1 - distance) * in.columns];
      for (int i = 0; i < in.columns; ++i) sums[i] += weights[i] * in[other][i];
    }
  });
}

struct DeltaRows {
  Rows queries, keys, values, rates;
};

/// One value head of one sequence. A state is [key][value], and each row of the scratch holds one.
class Recurrence {
 public:
  Recurrence(const ops::DeltaNetShape& shape, const ops::DeltaNetWeights& weights,
             const DeltaRows& inputs, quant::Range sequence, int head, Rows scratch)
      : shape_(shape),
        weights_(weights),
        in_(inputs),
        sequence_(sequence),
        head_(head),
        keys_(shape.key_size),
        values_(shape.value_size),
        key_column_(shape.key_head_of(head) * keys_),
        scratch_(std::move(scratch)),
        errors_(values_),
        of_changes_(values_) {}

  static int backward_states(int tokens) { return divide_up(tokens, kRunTokens) + kRunTokens + 1; }

  void forward(const Rows& out) {
    float* state = cleared(scratch_[0]);
    for (int row = sequence_.first; row < sequence_.end(); ++row) {
      advance(row, state, state);
      read(state, in_.queries[row] + key_column_, out[row] + head_ * values_);
    }
  }

  /// The gradients of the queries and keys have a head for each value head, and are written. The
  /// others are added to.
  void backward(const Rows& gradient, const DeltaRows& out) {
    const int runs = divide_up(sequence_.count, kRunTokens);
    const auto run_start = [&](int run) { return scratch_[kRunTokens + 1 + run]; };
    cleared(run_start(0));
    for (int token = 0; token < (runs - 1) * kRunTokens; ++token) {
      float* next = run_start(token / kRunTokens + 1);
      advance(sequence_.first + token,
              token % kRunTokens == 0 ? run_start(token / kRunTokens) : next, next);
    }
    float* of_state = cleared(scratch_[kRunTokens]);
    for (int run = runs - 1; run >= 0; --run) {
      const int first = sequence_.first + run * kRunTokens,
                count = std::min(kRunTokens, sequence_.end() - first);
      const auto before = [&](int i) { return i == 0 ? run_start(run) : scratch_[i - 1]; };
      for (int i = 0; i < count; ++i) advance(first + i, before(i), scratch_[i]);
      for (int i = count - 1; i >= 0; --i)
        step_back(first + i, before(i), scratch_[i], gradient[first + i] + head_ * values_,
                  of_state, out);
    }
  }

 private:
  float* cleared(float* state) const {
    return std::fill_n(state, keys_ * values_, 0.0F) - keys_ * values_;
  }
  float strength(int row) const { return ops::sigmoid(in_.rates[row][head_]); }
  float time_step(int row) const {
    return in_.rates[row][shape_.value_heads + head_] + weights_.step_biases[head_];
  }
  float decay(int row) const {
    const float step = time_step(row),
                softplus = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
    return std::exp(weights_.decay_rates[head_] * softplus);
  }

  /// out = stateᵀ × key
  void read(const float* state, const float* key, float* out) const {
    std::fill_n(out, values_, 0.0F);
    for (int i = 0; i < keys_; ++i) add_scaled(state + i * values_, key[i], values_, out);
  }

  /// errors = v − αSᵀk
  void find_errors(int row, const float* state, float alpha) {
    read(state, in_.keys[row] + key_column_, errors_.data());
    const float* value = in_.values[row] + head_ * values_;
    for (int j = 0; j < values_; ++j) errors_[j] = value[j] - alpha * errors_[j];
  }

  /// `to` may be `from`.
  void advance(int row, const float* from, float* to) {
    const float alpha = decay(row), beta = strength(row), *key = in_.keys[row] + key_column_;
    find_errors(row, from, alpha);
    const float* errors = errors_.data();
    for (int i = 0; i < keys_; ++i, from += values_, to += values_) {
      const float weight = beta * key[i];
      for (int j = 0; j < values_; ++j) to[j] = alpha * from[j] + weight * errors[j];
    }
  }

  /// Takes `of_state` from the gradient of the state after a token to that of the state before it.
  void step_back(int row, const float* before, const float* after, const float* of_output,
                 float* of_state, const DeltaRows& out) {
    const float alpha = decay(row), beta = strength(row);
    const float *query = in_.queries[row] + key_column_, *key = in_.keys[row] + key_column_;
    float *of_query = out.queries[row] + head_ * keys_, *of_key = out.keys[row] + head_ * keys_;
    find_errors(row, before, alpha);
    for (int i = 0; i < keys_; ++i) {
      of_query[i] = dot(after + i * values_, of_output, values_);
      add_scaled(of_output, query[i], values_, of_state + i * values_);
    }
    read(of_state, key, of_changes_.data());
    float of_alpha = 0;
    for (int i = 0; i < keys_; ++i) {
      float* own = of_state + i * values_;
      const float* old = before + i * values_;
      of_key[i] = beta * (dot(own, errors_.data(), values_) -
                          alpha * dot(old, of_changes_.data(), values_));
      add_scaled(of_changes_.data(), -beta * key[i], values_, own);
      of_alpha += dot(own, old, values_);
      for (int j = 0; j < values_; ++j) own[j] *= alpha;
    }
    add_scaled(of_changes_.data(), beta, values_, out.values[row] + head_ * values_);
    out.rates[row][head_] += dot(of_changes_.data(), errors_.data(), values_) * beta * (1 - beta);
    out.rates[row][shape_.value_heads + head_] +=
        of_alpha * alpha * weights_.decay_rates[head_] * ops::sigmoid(time_step(row));
  }

  const ops::DeltaNetShape& shape_;
  const ops::DeltaNetWeights& weights_;
  const DeltaRows& in_;
  quant::Range sequence_;
  int head_, keys_, values_, key_column_;
  Rows scratch_;
  std::vector<float> errors_, of_changes_;
};

/// `sweeps` is how often the task goes over a state for each token.
void for_each_value_head(Workspace& workspace, const Pass& pass, const ops::DeltaNetShape& shape,
                         const ops::DeltaNetWeights& weights, const DeltaRows& inputs, int states,
                         int sweeps, const auto& run) {
  // Plain loops do a fraction of what a matmul's kernel does.
  constexpr double kSlowness = 5;
  const int size = shape.key_size * shape.value_size;
  const Rows scratch = workspace.matrix(workspace.thread_count() * states, size);
  workspace.work().exact += kSlowness * sweeps * size * shape.value_heads * pass.size();
  const int sequences = std::ssize(pass.sequences);
  workspace.for_each(shape.value_heads * sequences, [&](int index, int thread) {
    run(Recurrence(shape, weights, inputs, pass.sequences[index % sequences], index / sequences,
                   scratch.some_rows(thread * states, states)));
  });
}

}  // namespace

Tensor convolve(Tape& tape, const Pass& pass, const std::vector<float>& taps, const Tensor& in) {
  Workspace& workspace = tape.workspace();
  const auto make = [&, kept = in.kept()] {
    const Rows values = kept();
    Rows out = workspace.zeroed(workspace.token_rows(values.rows, values.columns));
    add_convolved(workspace, pass, taps, values, -1, out);
    return out;
  };
  return tape.cheap_result(
      make, static_cast<bool>(in.gradient), [&, target = in.gradient](const Rows& gradient) {
        add_convolved(workspace, pass, taps, gradient, 1, target.sums(workspace));
      });
}

Tensor delta_rule(Tape& tape, const Pass& pass, const ops::DeltaNetShape& shape,
                  const ops::DeltaNetWeights& weights, const DeltaInputs& inputs) {
  Workspace& workspace = tape.workspace();
  const auto& [queries, keys, values, rates] = inputs;
  const Rows out = workspace.token_rows(values.rows(), values.columns());
  for_each_value_head(workspace, pass, shape, weights,
                      {queries.value, keys.value, values.value, rates.value}, 1, 3,
                      [&](Recurrence head) { head.forward(out); });
  const auto backward =
      [&, kept = std::array{queries.kept(), keys.kept(), values.kept(), rates.kept()},
       targets = std::array{queries.gradient, keys.gradient, values.gradient, rates.gradient}](
          const Rows& gradient) {
        const auto by_value_head = [&] {
          return workspace.token_rows(gradient.rows, shape.value_heads * shape.key_size);
        };
        const DeltaRows sums{by_value_head(), by_value_head(), targets[2].sums(workspace),
                             targets[3].sums(workspace)};
        for_each_value_head(workspace, pass, shape, weights,
                            {kept[0](), kept[1](), kept[2](), kept[3]()},
                            Recurrence::backward_states(workspace.max_tokens()), 13,
                            [&](Recurrence head) { head.backward(gradient, sums); });
        const auto key_head = [&](int head) { return shape.key_head_of(head); };
        add_to_shared_heads(workspace, sums.queries, shape.key_size, key_head, targets[0]);
        add_to_shared_heads(workspace, sums.keys, shape.key_size, key_head, targets[1]);
      };
  // All four come from one projection, so either all have a gradient or none has.
  return tape.result(out, static_cast<bool>(values.gradient), backward);
}

}  // namespace chaski::train
