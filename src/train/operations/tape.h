#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "train/compute/matmul.h"

namespace chaski::train {

/// Where the loss's gradient for a tensor is summed. It takes memory from its first use on.
class Gradient {
 public:
  /// For a tensor that depends on nothing that is trained.
  Gradient() = default;
  /// With no data in `sums`, only their shape counts.
  explicit Gradient(const Rows& sums)
      : sums_(std::make_shared<Rows>(sums)), columns_(sums.columns) {}

  explicit operator bool() const { return sums_ != nullptr; }
  Gradient some_columns(int first, int count) const;

  Rows sums(Workspace& workspace) const;
  /// The same for a matmul, which need not add if it is the first to write.
  std::pair<Rows, Write> target(Workspace& workspace) const;
  /// Takes the place of the sums so far.
  void replace(Rows sums) const { *sums_ = std::move(sums); }

 private:
  std::shared_ptr<Rows> sums_;
  int first_column_ = 0, columns_ = 0;
};

/// How a backward function gets a value of the forward pass.
using Kept = std::function<Rows()>;

struct Tensor {
  Rows value;
  Gradient gradient;
  Kept remake;  ///< set if making the value again costs so little that it is not worth its memory

  int rows() const { return value.rows; }
  int columns() const { return value.columns; }
  Tensor some_columns(int first, int count) const;
  Kept kept() const;
};

/// The backward functions of a forward pass. Each holds what it needs until it has run.
class Tape {
 public:
  using Backward = std::function<void(const Rows& output_gradient)>;

  /// Unless it `records`, nothing is kept and no result has a gradient.
  Tape(Workspace& workspace, bool records) : workspace_(workspace), records_(records) {}

  Workspace& workspace() const { return workspace_; }
  bool records() const { return records_; }

  /// An operation's result. `backward` adds to the gradients of its inputs, and is dropped unless
  /// one of them has a gradient.
  Tensor result(Rows value, bool has_trained_input, Backward backward);
  /// The same for a result that is made again whenever a backward function needs it.
  Tensor cheap_result(const Kept& make, bool has_trained_input, Backward backward);

  /// Runs them from the last to the first.
  void backward();

 private:
  Workspace& workspace_;
  bool records_;
  std::vector<std::pair<Gradient, Backward>> steps_;
};

/// forward(input), with only the input kept. The backward pass runs `forward` again.
Tensor recomputed(Tape& tape, const Tensor& input,
                  const std::function<Tensor(Tape&, const Tensor&)>& forward);

}  // namespace chaski::train
