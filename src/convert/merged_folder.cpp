#include <utility>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/progress.h"
#include "convert/folder_writer.h"
#include "model/loading/recipes.h"
#include "model/loading/stored_segments.h"
#include "model/lora/adapter.h"
#include "model/lora/stored_adapter.h"
#include "quant/narrowing.h"

namespace chaski::convert {
namespace {

/// The output of an adapter's matmul that one row of a module stands for.
struct AdaptedRow {
  const ops::LowRank* matmul = nullptr;  ///< null if the adapter leaves the row
  int output = 0;
};

struct AdaptedModule {
  std::vector<AdaptedRow> rows;
  std::vector<int> columns;  ///< as in StoredSegment
};

/// The modules of a layer's adapted matmuls, by their names in the source. If the adapter was
/// trained on a rounded base, they are those of all its matmuls.
std::map<std::string, AdaptedModule> adapted_modules(const model::ModelSpec& spec,
                                                     const model::TensorNames& names,
                                                     const model::Adapter& adapter, int layer) {
  std::map<std::string, AdaptedModule> modules;
  for (const model::Projection& projection : projections_of(spec, layer)) {
    const ops::LowRank& matmul = adapter.matmuls[projection.index()];
    if (matmul.rank == 0 && adapter.trained_with.quantization.empty()) continue;
    int output = 0;
    for (const model::StoredSegment& segment : stored_segments(spec, names, projection)) {
      AdaptedModule& module = modules[segment.module];
      module.rows.resize(segment.module_rows);
      module.columns = segment.columns;
      for (const int row : segment.rows) module.rows[row] = {&matmul, output++};
    }
  }
  return modules;
}

void add_update(const AdaptedRow& row, const std::vector<int>& columns, std::span<float> weights) {
  const auto& [matmul, output] = row;
  for (std::size_t rank = 0; matmul != nullptr && std::cmp_less(rank, matmul->rank); ++rank) {
    const float factor = matmul->b[rank * matmul->outputs + output];
    if (factor == 0) continue;  // The rank is of another module.
    const float* direction = &matmul->a[rank * matmul->inputs];
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[columns.empty() ? i : columns[i]] += factor * direction[i];
  }
}

/// An adapter that was trained on a rounded base has learnt to make up for that rounding.
quant::Weights as_trained(const quant::Weights& base, const model::TrainedWith& trained) {
  const auto format = model::load_time_format(trained.quantization, base->columns());
  return format ? quant::rounded_rows(base, std::get<quant::TileFormat>(format->encoding),
                                      std::string(format->name))
                : base;
}

template <typename T>
std::vector<T> merged(const std::string& name, const quant::WeightRows& base,
                      const AdaptedModule& module, ThreadPool& pool) {
  std::vector<T> sums(std::size_t{1} * base.rows() * base.columns());
  pool.for_each(base.rows(), [&](int row, int /*thread*/) {
    std::vector<float> weights = finite_row(base, row, name);
    add_update(module.rows[row], module.columns, weights);
    std::ranges::transform(weights, &sums[row * weights.size()], quant::narrow_weight<T>);
  });
  base.release(0, base.rows());
  return sums;
}

/// The tensors that the adapter replaces whole, by their names in the source. If it replaces one of
/// a tied embedding and head, the other keeps the source's weights, as in PEFT.
checkpoint::Tensors replacements_for(const Conversion& conversion, const model::TensorNames& names,
                                     const model::StoredAdapter& stored) {
  const model::TensorNames own = names_in(stored, conversion.model.spec);
  const checkpoint::Tensors& source = conversion.checkpoint.tensors;
  const bool is_tied = conversion.model.spec.tied_embeddings;
  const std::string embedding = names.root + names.embedding + ".weight",
                    head = names.head + ".weight";
  checkpoint::Tensors replacements;
  for (const auto& [own_name, tensor] : stored.replacements) {
    const std::string name = renamed(own_name, own, names);
    if (stored.updates.contains(own_name.substr(0, own_name.rfind(".weight"))))
      fail("{} both adapts and replaces {:.200}", stored.path.string(), own_name);
    const auto old = source.find(is_tied && name == head ? embedding : name);
    if (old == source.end())
      fail("{} replaces {:.200}, which the model lacks", stored.path.string(), own_name);
    if (tensor.shape != old->second.shape)
      fail("{}: {} is {}, and the model's is {}; a resized vocabulary is not supported",
           stored.path.string(), own_name, fmt::join(tensor.shape, " × "),
           fmt::join(old->second.shape, " × "));
    if (tensor.type != "F32" && tensor.type != "F16" && tensor.type != "BF16")
      fail("{}: the tensor {} should hold floats", stored.path.string(), own_name);
    replacements.emplace(name, tensor);
  }
  if (is_tied && replacements.contains(embedding)) replacements.emplace(head, source.at(embedding));
  return replacements;
}

}  // namespace

void write_merged_folder(const Conversion& conversion, const std::filesystem::path& folder) {
  const model::ModelSpec& spec = conversion.model.spec;
  model::StoredAdapter stored =
      model::open_stored_adapter(conversion.options.lora, conversion.options.source.offline);
  FolderWriter writer(conversion, folder);
  const checkpoint::Tensors replacements = replacements_for(conversion, writer.names(), stored);
  stored.replacements.clear();
  const model::Adapter adapter = adapter_for(spec, stored);

  for (const auto& [name, tensor] : replacements) writer.replace(name, tensor);
  Progress progress("merging", spec.layer_count(), Progress::Unit::Items);
  for (int layer = 0; layer < spec.layer_count(); ++layer, progress.add(1)) {
    for (const auto& entry : adapted_modules(spec, writer.names(), adapter, layer)) {
      const std::string& name = entry.first;
      if (replacements.contains(name + ".weight")) continue;
      const quant::WeightRows& base = *writer.source().matrix(name);
      const quant::Weights trained_on =
          as_trained(writer.source().matrix(name), adapter.trained_with);
      with_float_type(std::get<FloatType>(base.encoding()), [&]<typename T>(T) {
        writer.add(name, "weight", base.shape().format, {base.rows(), base.columns()},
                   merged<T>(name, *trained_on, entry.second, conversion.pool));
      });
    }
  }
  writer.serve_with(adapter.trained_with);
  writer.finish(nullptr);
  check_unchanged(stored.files);
}

}  // namespace chaski::convert
