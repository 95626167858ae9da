#include <nlohmann/json.hpp>

#include "base/error.h"
#include "convert/calibration.h"
#include "convert/folder_writer.h"
#include "model/loading/find_weights.h"
#include "quant/grouped_rows.h"

namespace chaski::convert {
namespace {

/// Other engines want groups that divide every row.
int usual_group_size(const model::ModelSpec& spec) {
  int size = 128;
  for (const model::Projection& projection : projections_of(spec)) {
    while (size > 32 && projection.inputs % size != 0) size /= 2;
  }
  return size;
}

void check_packable(const model::ModelSpec& spec, int bits) {
  // The input of each projection is the output of another.
  for (const model::Projection& projection : projections_of(spec)) {
    for (const int size : projection.segments) {
      if (size * bits % 32 != 0)
        fail("GPTQ packs {} weights to a word, and this model has a size of {}; use fp8 or GGUF",
             32 / bits, size);
    }
  }
}

int widest_input(const model::ModelSpec& spec) {
  return std::ranges::max(projections_of(spec), {}, &model::Projection::inputs).inputs;
}

std::vector<int> groups_of(const RoundedMatrix& matrix) {
  std::vector<int> groups(matrix.columns);
  for (int column = 0; column < matrix.columns; ++column)
    groups[column] = column / matrix.group_size;
  return groups;
}

void add_module(const std::string& module, const RoundedMatrix& matrix, FolderWriter& folder) {
  const int per_word = 32 / matrix.bits;
  const int groups = divide_up(matrix.columns, matrix.group_size);
  std::vector<std::uint32_t> words(matrix.codes.size() / per_word);
  const std::uint8_t* code = matrix.codes.data();
  for (int row = 0; row < matrix.rows; ++row) {
    for (int word = 0; word < matrix.columns / per_word; ++word) {
      for (int i = 0; i < per_word; ++i)
        words[std::size_t{1} * word * matrix.rows + row] |= std::uint32_t{*code++}
                                                            << i * matrix.bits;
    }
  }
  // The first version, which every reader knows, stores the middle code less one.
  const std::vector<std::uint32_t> zeros(groups * matrix.rows / per_word,
                                         matrix.bits == 4 ? 0x77777777 : 0x7F7F7F7F);
  folder.add(module, "qweight", "I32", {matrix.columns / per_word, matrix.rows}, words);
  folder.add(module, "qzeros", "I32", {groups, matrix.rows / per_word}, zeros);
  folder.add(module, "scales", "F16", {groups, matrix.rows}, matrix.scales);
  folder.add(module, "g_idx", "I32", {matrix.columns}, groups_of(matrix));
}

quant::Weights rows_of(const std::shared_ptr<const RoundedMatrix>& matrix) {
  return quant::grouped_rows(
      {.format = "GPTQ",
       .rows = matrix->rows,
       .bits = matrix->bits,
       .group_of_column = groups_of(*matrix),
       .has_half_scales = true,
       .read_codes =
           [matrix](int row, std::span<const int> columns, std::uint8_t* out) {
             for (const int column : columns)
               *out++ = matrix->codes[std::size_t{1} * row * matrix->columns + column];
           },
       .scale = [matrix](
                    int row,
                    int group) { return to_float(matrix->scales[group * matrix->rows + row]); },
       .release = [] {}});
}

}  // namespace

void write_gptq_folder(const Conversion& conversion, const std::filesystem::path& folder) {
  const model::ModelSpec& spec = conversion.model.spec;
  const int bits = conversion.options.bits.value_or(4);
  const int group_size = conversion.options.group_size.value_or(usual_group_size(spec));
  check_packable(spec, bits);
  Calibration calibration(conversion);
  Algebra algebra(conversion.pool, std::max(widest_input(spec), calibration.sample_length()));
  FolderWriter writer(conversion, folder);

  Progress progress("layers", spec.layer_count(), Progress::Unit::Items);
  for (int layer = 0; layer < spec.layer_count(); ++layer, progress.add(1)) {
    model::TensorFinder rounded_layer = writer.source();
    std::map<model::Part, Hessian> hessians =
        calibration.measure(conversion.model.weights.layers[layer], layer, algebra);
    for (const auto& [part, modules] : writer.modules_of(layer)) {
      GptqRounder rounder(std::move(hessians.at(part)), algebra);
      for (const std::string& module : modules) {
        const auto matrix = std::make_shared<const RoundedMatrix>(
            rounder.round(*writer.source().matrix(module), module, bits, group_size));
        add_module(module, *matrix, writer);
        rounded_layer.matrix(module) = rows_of(matrix);
      }
    }
    // Later layers are calibrated on the inputs that they will really get.
    if (layer + 1 < spec.layer_count())
      calibration.pass_through(find_layer(spec, writer.names(), layer, rounded_layer), layer);
  }
  const Json settings = {{"quant_method", "gptq"},
                         {"checkpoint_format", "gptq"},
                         {"bits", bits},
                         {"group_size", group_size},
                         {"sym", true},
                         {"desc_act", false}};
  writer.finish(settings);
  write_file(folder / "quantize_config.json", settings.dump(2) + "\n");
}

}  // namespace chaski::convert
