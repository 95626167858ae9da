#include <nlohmann/json.hpp>

#include "base/progress.h"
#include "convert/folder_writer.h"
#include "model/lora/adapter.h"
#include "model/lora/stored_adapter.h"
#include "quant/narrowing.h"

namespace chaski::convert {
namespace {

template <typename T>
std::vector<T> merged(const std::string& module, const quant::WeightRows& base,
                      const model::StoredAdapter::Update& update, ThreadPool& pool) {
  std::vector<std::vector<float>> a(update.a->rows());
  for (int rank = 0; rank < update.a->rows(); ++rank) a[rank] = finite_row(*update.a, rank, module);
  std::vector<T> sums(std::size_t{1} * base.rows() * base.columns());
  pool.for_each(base.rows(), [&](int row, int /*thread*/) {
    std::vector<float> weights = finite_row(base, row, module);
    for (int rank = 0; const float factor : finite_row(*update.b, row, module)) {
      const std::vector<float>& direction = a[rank++];
      for (std::size_t i = 0; i < weights.size(); ++i)
        weights[i] += update.scale * factor * direction[i];
    }
    std::ranges::transform(weights, &sums[row * weights.size()], quant::narrow_weight<T>);
  });
  base.release(0, base.rows());
  return sums;
}

}  // namespace

void write_merged_folder(const Conversion& conversion, const std::filesystem::path& folder) {
  const model::StoredAdapter adapter = model::StoredAdapter::read(conversion.options.lora);
  adapter_for(conversion.model.spec, adapter);
  FolderWriter writer(conversion, folder);
  Progress progress("merging", conversion.model.spec.layer_count(), Progress::Unit::Items);
  for (int layer = 0; layer < conversion.model.spec.layer_count(); ++layer, progress.add(1)) {
    for (const auto& [part, modules] : writer.modules_of(layer)) {
      for (const std::string& module : modules) {
        // Either of the two may be of a base model, whose names have no root.
        const std::string tail = "." + module.substr(writer.names().root.size());
        const auto update = std::ranges::find_if(adapter.updates, [&](const auto& entry) {
          return ("." + entry.first).ends_with(tail);
        });
        if (update == adapter.updates.end()) continue;
        const quant::WeightRows& base = *writer.source().matrix(module);
        with_float_type(std::get<FloatType>(base.encoding()), [&]<typename T>(T) {
          writer.add(module, "weight", base.shape().format, {base.rows(), base.columns()},
                     merged<T>(module, base, update->second, conversion.pool));
        });
      }
    }
  }
  writer.finish(nullptr);
  check_unchanged(adapter.files);
}

}  // namespace chaski::convert
