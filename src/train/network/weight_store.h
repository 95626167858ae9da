#pragma once

#include <deque>
#include <map>

#include "train/network/method.h"
#include "train/network/parameters.h"
#include "train/operations/linear.h"
#include "train/operations/norm.h"

namespace chaski::train {

/// Makes a model's projections and norms, frozen or trained as the method says, and holds their
/// weights. Nothing is read until `load`.
class WeightStore {
 public:
  /// All three must outlive this.
  WeightStore(const model::Model& model, const model::TensorNames& names, const Method& method);

  const model::ModelSpec& spec() const { return model_.spec; }
  const model::TensorNames& names() const { return names_; }

  /// Some projections of one input, as one matmul.
  Linear projection(int layer, std::initializer_list<model::Part> parts);
  /// A matrix outside the layers, which has no adapter.
  Linear matrix(const std::string& module, const ops::LinearWeights& weights);
  /// The same for one whose rows are only looked up. Frozen, it stays in its file.
  Linear table(const std::string& module, const ops::LinearWeights& weights);
  const FrozenMatrix* frozen(const ops::LinearWeights& weights, Precision precision);

  Norm norm(const std::string& module, const ops::NormWeights& weights);
  Norm frozen_norm(const ops::NormWeights& weights);

  Parameters& parameters() { return parameters_; }
  std::uint64_t frozen_bytes(const backend::cpu::Kernels& kernels) const;
  /// Packs the frozen matrices.
  void load(backend::cpu::Packer packer);

 private:
  /// Returns false for a module that is frozen.
  bool add_parameters(const std::string& name, int inputs, bool has_bias, Linear::Module& module);
  const Tensor* frozen_vector(std::vector<float> values);

  const model::Model& model_;
  const model::TensorNames& names_;
  const Method& method_;
  std::map<std::string, const Method::Adapted*> adapted_;
  Parameters parameters_;
  Pages packed_;  ///< the frozen matrices, end to end
  std::deque<FrozenMatrix> frozen_, tables_;
  std::deque<Tensor> vectors_;
};

}  // namespace chaski::train
