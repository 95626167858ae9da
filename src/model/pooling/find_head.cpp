#include "model/pooling/find_head.h"

#include <algorithm>

namespace chaski::model {
namespace {

ops::LinearWeights in_float32(ops::LinearWeights linear) {
  const quant::Weights source = linear.segments[0];
  const auto compute = [source](int row, int first, std::span<float> weights) {
    std::vector<float> whole(source->columns());
    dequantize_row(*source, row, whole);
    std::copy_n(&whole[first], weights.size(), weights.begin());
  };
  linear.segments = {
      quant::computed_rows(source->rows(), source->columns(), FloatType::F32, compute, {source})};
  return linear;
}

/// The first of `rows`, less any second.
ops::LinearWeights difference_of(const quant::WeightRows& source, const std::vector<int>& rows) {
  std::vector<float> yes(source.columns()), no(source.columns());
  dequantize_row(source, rows[0], yes);
  if (rows.size() > 1) dequantize_row(source, rows[1], no);
  for (int i = 0; i < source.columns(); ++i) yes[i] -= no[i];
  return {{quant::one_row(std::move(yes))}};
}

ops::LinearWeights read_module(const std::filesystem::path& folder, const DenseSpec& dense) {
  const checkpoint::Checkpoint module = checkpoint::open(folder, checkpoint::Need::Weights);
  TensorFinder tensors(module);
  ops::LinearWeights linear = tensors.linear("linear", dense.outputs, dense.inputs, dense.bias);
  tensors.check_leftovers();
  return linear;
}

ops::LinearWeights find_dense(const ModelSpec& spec, const DenseSpec& dense,
                              const TensorNames& names, TensorFinder& tensors) {
  using enum DenseSpec::Source;
  if (dense.source == Folder) return read_module(tensors.path() / dense.folder, dense);
  if (dense.source == LanguageHead) {
    const std::string module = spec.tied_embeddings ? names.root + names.embedding : names.head;
    return difference_of(*tensors.linear(module, spec.vocabulary, spec.hidden).segments[0],
                         dense.label_rows);
  }
  std::string module = dense.source == Pooler ? names.pooler : names.classifier;
  if (tensors.has_any_under(names.root + module + ".")) module.insert(0, names.root);
  if (dense.label_rows.empty())
    return tensors.linear(module, dense.outputs, dense.inputs, dense.bias);
  return difference_of(*tensors.linear(module, 2, dense.inputs).segments[0], dense.label_rows);
}

}  // namespace

std::vector<ops::LinearWeights> find_pooling_head(const ModelSpec& spec, const PoolingSpec& pooling,
                                                  const TensorNames& names, TensorFinder& tensors) {
  std::vector<ops::LinearWeights> head;
  head.reserve(pooling.dense.size());
  for (const DenseSpec& dense : pooling.dense)
    head.push_back(in_float32(find_dense(spec, dense, names, tensors)));
  for (const std::string& module :
       {names.head, names.pooler, names.classifier, names.root + "pooler"})
    tensors.skip_all_under(module + ".");
  return head;
}

}  // namespace chaski::model
