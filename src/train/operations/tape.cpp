#include "train/operations/tape.h"

namespace chaski::train {

Gradient Gradient::some_columns(int first, int count) const {
  Gradient part = *this;
  part.first_column_ += first;
  part.columns_ = count;
  return part;
}

Rows Gradient::sums(Workspace& workspace) const {
  if (sums_->data == nullptr)
    *sums_ = workspace.zeroed(workspace.token_rows(sums_->rows, sums_->columns));
  return sums_->some_columns(first_column_, columns_);
}

std::pair<Rows, Write> Gradient::target(Workspace& workspace) const {
  if (sums_->data != nullptr || columns_ < sums_->columns) return {sums(workspace), Write::Add};
  *sums_ = workspace.token_rows(sums_->rows, columns_);
  return {*sums_, Write::Replace};
}

Tensor Tensor::some_columns(int first, int count) const {
  Tensor part{value.some_columns(first, count), gradient.some_columns(first, count)};
  if (remake) part.remake = [=, whole = remake] { return whole().some_columns(first, count); };
  return part;
}

Kept Tensor::kept() const {
  if (remake) return remake;
  return [own = value] { return own; };
}

Tensor Tape::result(Rows value, bool has_trained_input, Backward backward) {
  if (!records_ || !has_trained_input) return {std::move(value)};
  const Gradient gradient({.rows = value.rows, .columns = value.columns});
  steps_.emplace_back(gradient, std::move(backward));
  return {std::move(value), gradient};
}

Tensor Tape::cheap_result(const Kept& make, bool has_trained_input, Backward backward) {
  Tensor tensor = result(make(), has_trained_input, std::move(backward));
  if (records_) tensor.remake = make;
  return tensor;
}

void Tape::backward() {
  for (; !steps_.empty(); steps_.pop_back()) {
    const auto& [gradient, backward] = steps_.back();
    backward(gradient.sums(workspace_));
  }
}

Tensor recomputed(Tape& tape, const Tensor& input,
                  const std::function<Tensor(Tape&, const Tensor&)>& forward) {
  Workspace& workspace = tape.workspace();
  Tape forgetful(workspace, false);
  return tape.result(forward(forgetful, input).value, true, [=, &workspace](const Rows& gradient) {
    Tape again(workspace, true);
    if (const Gradient own = forward(again, input).gradient) own.replace(gradient);
    again.backward();
  });
}

}  // namespace chaski::train
