#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/loading/stacked_tensors.h"
#include "model/schemes/scheme.h"
#include "model/weights.h"

namespace chaski::model {

/// Finds a checkpoint's weights by name, and refuses those of another shape or an unknown type.
class TensorFinder {
 public:
  /// `checkpoint` must outlive this, but not what it finds.
  explicit TensorFinder(const checkpoint::Checkpoint& checkpoint)
      : checkpoint_(checkpoint), scheme_(read_scheme(checkpoint)) {}

  const std::filesystem::path& path() const { return checkpoint_.path; }
  const std::optional<Scheme>& scheme() const { return scheme_; }
  bool has(std::string_view tensor) const { return checkpoint_.tensors.contains(tensor); }

  bool has_any_under(const std::string& prefix) const;
  /// Empty if there is no such tensor.
  std::vector<std::int64_t> shape_of(std::string_view tensor) const;
  bool has_found(const std::string& tensor) const { return found_.contains(tensor); }

  // `module` is a name without ".weight" or ".bias".
  ops::LinearWeights linear(const std::string& module, int rows, int columns,
                            bool has_bias = false);
  /// The same for one expert of a module that stacks them.
  ops::LinearWeights linear_in_stack(const std::string& module, const StackPlace& place, int rows,
                                     int columns, bool has_bias);
  /// A matrix whose rows are looked up, so that no scheme applies.
  quant::Weights table(const std::string& module, int rows, int columns);
  ops::NormWeights norm(const std::string& module, int size, bool has_bias);
  std::vector<float> vector(const std::string& tensor, int size);
  /// The taps of a convolution of each channel by itself, as [channel][tap].
  std::vector<float> taps(const std::string& tensor, int channels, int taps);
  std::vector<std::int64_t> integers(const std::string& tensor, int size);
  float scalar(const std::string& tensor);

  /// What `linear` has found for a module, and will give again. It may be replaced.
  quant::Weights& matrix(const std::string& module) { return matrices_.at(module); }

  /// Passes over a tensor that the model does not need.
  void skip(const std::string& tensor) { found_.insert(tensor); }
  void skip_all_under(const std::string& prefix);

  /// Refuses any tensor that was not asked for, unless it is known to be harmless.
  void check_leftovers() const;

 private:
  TensorFinder(const checkpoint::Checkpoint& checkpoint, std::optional<Scheme> scheme)
      : checkpoint_(checkpoint), scheme_(std::move(scheme)) {}

  quant::Weights rows_of(const std::string& name, const std::vector<std::int64_t>& shape);
  /// Refuses a tensor that is missing or has another shape.
  const checkpoint::Tensor& require(const checkpoint::Tensors& rank, const std::string& name,
                                    const std::vector<std::int64_t>& shape) const;
  quant::Weights piece_of(const checkpoint::Tensors& rank, const std::string& name,
                          const std::vector<std::int64_t>& shape) const;

  const checkpoint::Checkpoint& checkpoint_;
  std::optional<Scheme> scheme_;
  std::set<std::string> found_;
  std::map<std::string, quant::Weights> matrices_;
};

}  // namespace chaski::model
