#pragma once

#include <deque>
#include <string>

#include "train/operations/tape.h"

namespace chaski::train {

struct Parameter {
  std::string name;  ///< of its tensor in a file
  bool is_vector;    ///< a norm's weights or a bias, as one row
  Tensor tensor;
  Rows gradient;
};

/// All that is trained, in float32 and end to end, so that an optimiser can share it out evenly.
class Parameters {
 public:
  /// The tensor has no memory until `allocate`.
  const Tensor* add_matrix(std::string name, int rows, int columns);
  const Tensor* add_vector(std::string name, int size);

  /// Values and gradients start as zeros, and are padded with zeros to a multiple of `unit`.
  void allocate(std::size_t unit, Pages::Size kind);

  const std::deque<Parameter>& all() const { return all_; }
  std::size_t count() const;

  std::span<float> values() const { return {values_.data<float>(), size_}; }
  std::span<float> gradients() const { return {gradients_.data<float>(), size_}; }
  /// Matrices come first, and end here. Weight decay leaves vectors alone.
  std::size_t end_of_matrices() const { return end_of_matrices_; }

 private:
  std::deque<Parameter> all_;
  std::size_t size_ = 0, end_of_matrices_ = 0;
  Pages values_, gradients_;
};

}  // namespace chaski::train
