#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/weights.h"

namespace chaski::model {

/// Finds a checkpoint's weights by name, and refuses those of another shape or an unknown type.
class TensorFinder {
 public:
  /// `checkpoint` must outlive this, but not what it finds.
  explicit TensorFinder(const checkpoint::Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  bool is_gguf() const { return checkpoint_.convention == checkpoint::Convention::Gguf; }
  bool has(std::string_view tensor) const { return checkpoint_.tensors.contains(tensor); }

  /// `module` is a name without ".weight" or ".bias".
  Linear linear(const std::string& module, int rows, int columns, bool has_bias = false);
  Norm norm(const std::string& module, int size);
  std::vector<float> vector(const std::string& tensor, int size);

  /// Passes over a tensor that the model does not need.
  void skip(const std::string& tensor) { found_.insert(tensor); }

  /// A tensor left over usually means that the config describes another model.
  void warn_of_unused() const;

 private:
  quant::Rows rows_of(const std::string& name, const std::vector<std::int64_t>& shape);

  const checkpoint::Checkpoint& checkpoint_;
  std::set<std::string> found_;
};

/// One product from several that share an input.
Linear stack(const std::vector<Linear>& parts);

/// See quant::pairs_to_halves.
Linear pairs_to_halves(const Linear& linear, int head_size, int rotated);

}  // namespace chaski::model
