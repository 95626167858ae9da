#include "train/network/parameters.h"

namespace chaski::train {
namespace {

std::size_t size_of(const Parameter& parameter) {
  return std::size_t{1} * parameter.tensor.rows() * parameter.tensor.columns();
}

}  // namespace

const Tensor* Parameters::add_matrix(std::string name, int rows, int columns) {
  const Rows shape{nullptr, static_cast<std::size_t>(columns), rows, columns};
  return &all_.emplace_back(Parameter{std::move(name), false, {shape}, shape}).tensor;
}

const Tensor* Parameters::add_vector(std::string name, int size) {
  const Tensor* tensor = add_matrix(std::move(name), 1, size);
  all_.back().is_vector = true;
  return tensor;
}

std::size_t Parameters::count() const {
  std::size_t count = 0;
  for (const Parameter& parameter : all_) count += size_of(parameter);
  return count;
}

void Parameters::allocate(std::size_t unit, Pages::Size kind) {
  size_ = round_up(count(), unit);
  values_ = Pages((size_ + RowPool::kPadding) * sizeof(float), kind);
  gradients_ = Pages((size_ + RowPool::kPadding) * sizeof(float), kind);
  std::size_t offset = 0;
  for (const bool are_vectors : {false, true}) {
    if (are_vectors) end_of_matrices_ = offset;
    for (Parameter& parameter : all_) {
      if (parameter.is_vector != are_vectors) continue;
      parameter.tensor.value.data = &values()[offset];
      parameter.gradient.data = &gradients()[offset];
      parameter.tensor.gradient = Gradient(parameter.gradient);
      offset += size_of(parameter);
    }
  }
}

}  // namespace chaski::train
