#include "train/network/weight_store.h"

#include "model/linear.h"
#include "model/loading/stored_segments.h"

namespace chaski::train {

WeightStore::WeightStore(const model::Model& model, const model::TensorNames& names,
                         const Method& method)
    : model_(model), names_(names), method_(method) {
  for (const Method::Adapted& adapted : method.adapted) adapted_[adapted.module] = &adapted;
}

bool WeightStore::add_parameters(const std::string& name, int inputs, bool has_bias,
                                 Linear::Module& module) {
  if (method_.is_full) {
    module.weight = parameters_.add_matrix(name + ".weight", module.rows, inputs);
    if (has_bias) module.bias = parameters_.add_vector(name + ".bias", module.rows);
    return true;
  }
  const auto found = adapted_.find(name);
  if (found == adapted_.end()) return false;
  const Method::Adapted* adapted = found->second;
  module.a = parameters_.add_matrix(lora_a_name(name), adapted->rank, inputs);
  module.b = parameters_.add_matrix(lora_b_name(name), module.rows, adapted->rank);
  module.scale = adapted->scale;
  module.dropout = method_.dropout;
  module.dropout_key = adapted - method_.adapted.data();
  return true;
}

Linear WeightStore::projection(int layer, std::initializer_list<model::Part> parts) {
  Linear linear{};
  std::vector<ops::LinearWeights> stacked;
  std::map<std::string, Linear::Module> modules;
  model::Projection last{};
  for (const model::Projection& projection : projections_of(spec(), layer)) {
    if (std::ranges::count(parts, projection.part) == 0) continue;
    last = projection;
    stacked.push_back(model_.weights.layers[layer].at(projection.part));
    for (const model::StoredSegment& segment : stored_segments(spec(), names_, projection)) {
      Linear::Module& module = modules[segment.module];
      module.rows = segment.module_rows;
      module.columns = segment.columns;
      for (const int row : segment.rows) {
        module.outputs.push_back(linear.outputs++);
        module.own_rows.push_back(row);
      }
    }
  }
  for (auto& [name, module] : modules) {
    if (add_parameters(name, last.inputs, last.has_bias, module))
      linear.modules.push_back(std::move(module));
  }
  if (!method_.is_full) linear.frozen = frozen(model::stack(stacked), Precision::MayRound);
  return linear;
}

Linear WeightStore::matrix(const std::string& module, const ops::LinearWeights& weights) {
  const int rows = weights.segments[0]->rows();
  if (!method_.is_full) return {rows, frozen(weights, Precision::MayRound)};
  const std::vector<int> in_order = quant::Range{0, rows}.members();
  Linear linear{rows, nullptr, {{rows, in_order, in_order}}};
  add_parameters(module, weights.segments[0]->columns(), false, linear.modules[0]);
  return linear;
}

Linear WeightStore::table(const std::string& module, const ops::LinearWeights& weights) {
  if (method_.is_full) return matrix(module, weights);
  return {weights.segments[0]->rows(), &tables_.emplace_back(weights, Precision::Exact)};
}

const FrozenMatrix* WeightStore::frozen(const ops::LinearWeights& weights, Precision precision) {
  return &frozen_.emplace_back(weights, precision);
}

Norm WeightStore::norm(const std::string& module, const ops::NormWeights& weights) {
  if (!method_.is_full) return frozen_norm(weights);
  const int size = std::ssize(weights.scale);
  return {size, spec().norm_epsilon, names_.norms_add_one ? 1.0F : 0.0F,
          parameters_.add_vector(module + ".weight", size),
          weights.bias.empty() ? nullptr : parameters_.add_vector(module + ".bias", size)};
}

Norm WeightStore::frozen_norm(const ops::NormWeights& weights) {
  return {static_cast<int>(weights.scale.size()), spec().norm_epsilon, 0,
          frozen_vector(weights.scale),
          weights.bias.empty() ? nullptr : frozen_vector(weights.bias)};
}

const Tensor* WeightStore::frozen_vector(std::vector<float> values) {
  const int size = std::ssize(values);
  values.resize(size + RowPool::kPadding);
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return &vectors_.emplace_back(Tensor{{owner->data(), 0, 1, size, owner}});
}

std::uint64_t WeightStore::frozen_bytes(const backend::cpu::Kernels& kernels) const {
  std::uint64_t bytes = 0;
  for (const FrozenMatrix& matrix : frozen_) bytes += matrix.bytes(kernels);
  return bytes;
}

void WeightStore::load(backend::cpu::Packer packer) {
  std::uint64_t bytes = 0;
  for (const FrozenMatrix& matrix : frozen_) bytes += matrix.packed_bytes();
  Progress progress("loading", bytes);
  packed_ = Pages(bytes, Pages::Size::Huge);
  for (std::byte* next = packed_.data(); FrozenMatrix & matrix : frozen_)
    next += matrix.load(next, packer, progress);
  // Reading one matrix maps the pages around it again, which may be another's.
  for (const FrozenMatrix& matrix : frozen_) matrix.release_source();
  check_unchanged(model_.files);
}

}  // namespace chaski::train
