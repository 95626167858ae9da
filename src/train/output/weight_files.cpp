#include "train/output/weight_files.h"

#include <cmath>
#include <set>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/random.h"
#include "checkpoint/safetensors/reader.h"
#include "convert/folder_writer.h"
#include "model/config/architecture.h"
#include "model/loading/stored_rows.h"
#include "model/lora/stored_adapter.h"

namespace chaski::train {
namespace {

namespace fs = std::filesystem;

std::vector<std::int64_t> shape_of(const Parameter& parameter) {
  if (parameter.is_vector) return {parameter.gradient.columns};
  return {parameter.gradient.rows, parameter.gradient.columns};
}

std::span<const float> all_of(const Rows& rows) {
  return {rows.data, rows.rows * rows.stride};
}

void read_rows(const quant::WeightRows& source, const Rows& target) {
  for (int row = 0; row < target.rows; ++row) dequantize_row(source, row, target.row(row));
  source.release(0, source.rows());
}

void read_tensor(const checkpoint::Tensors& tensors, const std::string& name,
                 const Parameter& parameter, const fs::path& source) {
  const auto found = tensors.find(name);
  const quant::Format* format =
      found != tensors.end() ? quant::find_format(found->second.type) : nullptr;
  if (format == nullptr || found->second.shape != shape_of(parameter))
    fail("{} lacks the tensor {}, or has it in another shape", source.string(), name);
  read_rows(*model::stored_rows(found->second, *format), parameter.gradient);
}

void write_tensors(const Parameters& parameters, const fs::path& file, const auto& rows_of) {
  std::size_t room = 0;
  for (const Parameter& parameter : parameters.all())
    room += checkpoint::SafetensorsWriter::room_for(parameter.name);
  checkpoint::SafetensorsWriter writer(file, room);
  for (const Parameter& parameter : parameters.all()) {
    writer.start(parameter.name, "F32", shape_of(parameter));
    writer.append(std::as_bytes(all_of(rows_of(parameter))));
  }
  writer.finish();
}

/// The last part of each name, unless PEFT would take that to mean more modules.
std::set<std::string> target_modules(const model::ModelSpec& spec, const model::TensorNames& names,
                                     const Method& method) {
  std::set<std::string> whole, kinds;
  for (const Method::Adapted& adapted : method.adapted) {
    whole.insert(adapted.module);
    kinds.insert(adapted.module.substr(adapted.module.rfind('.') + 1));
  }
  const bool is_regular = spec.experts() == nullptr && spec.layer_input_width == 0 &&
                          names.root.find("language_model") == std::string::npos &&
                          whole.size() == kinds.size() * spec.layer_count();
  return is_regular ? kinds : whole;
}

}  // namespace

WeightFiles::WeightFiles(const Job& job, const model::Model& model, const model::TensorNames& names,
                         const Method& method, const Parameters& parameters)
    : job_(job), model_(model), names_(names), method_(method), parameters_(parameters) {}

void WeightFiles::draw_adapter() const {
  // As in PEFT, A is uniform within 1 / √inputs, and B is zero.
  for (std::uint64_t number = 0; const Parameter& parameter : parameters_.all()) {
    const std::uint64_t key = random_bits(job_.seed, number++);
    if (!parameter.name.ends_with(".lora_A.weight")) continue;
    const Rows& a = parameter.gradient;
    for (std::size_t i = 0; i < all_of(a).size(); ++i)
      a.data[i] = static_cast<float>((2 * random_fraction(key, i) - 1) / std::sqrt(a.columns));
  }
}

void WeightFiles::read_start() const {
  if (job_.is_full) return read(model_.path);
  if (job_.adapter.empty()) return draw_adapter();
  read(model::open_stored_adapter(job_.adapter, job_.model.offline).path);
}

void WeightFiles::read(const fs::path& folder) const {
  if (job_.is_full) {
    const checkpoint::Checkpoint checkpoint = checkpoint::open(folder, checkpoint::Need::Weights);
    const model::TensorNames own = names_in(checkpoint, model_.spec);
    for (const Parameter& parameter : parameters_.all()) {
      const std::string name = convert::renamed(parameter.name, names_, own);
      // Of a tied embedding and head, a file may have only the head.
      const bool is_in_head =
          name == own.root + own.embedding + ".weight" && !checkpoint.tensors.contains(name);
      read_tensor(checkpoint.tensors, is_in_head ? own.head + ".weight" : name, parameter, folder);
    }
    return;
  }
  const model::StoredAdapter stored = model::read_peft_folder(folder);
  const model::TensorNames own = names_in(stored, model_.spec);
  std::map<std::string, quant::Weights> matrices;
  for (const auto& [module, update] : stored.updates) {
    matrices[lora_a_name(convert::renamed(module, own, names_))] = update.a;
    matrices[lora_b_name(convert::renamed(module, own, names_))] = update.b;
  }
  for (const Parameter& parameter : parameters_.all()) {
    const quant::Weights& matrix = matrices[parameter.name];
    if (!matrix || matrix->rows() != parameter.gradient.rows ||
        matrix->columns() != parameter.gradient.columns)
      fail("{} lacks the tensor {}, or has it in another shape", folder.string(), parameter.name);
    read_rows(*matrix, parameter.gradient);
  }
}

void WeightFiles::write_adapter(const fs::path& folder) const {
  const Method::Adapted& first = method_.adapted[0];
  const bool uses_rslora = job_.adapter.empty() && job_.lora.uses_rslora;
  // PEFT's scale is alpha over the rank, or over its root.
  const auto alpha_of = [&](const Method::Adapted& adapted) {
    const double alpha =
        job_.adapter.empty() ? job_.lora.alpha : static_cast<double>(adapted.scale) * adapted.rank;
    return alpha == std::floor(alpha) ? Json(std::llround(alpha)) : Json(alpha);
  };
  Json config = {{"peft_type", "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path", job_.model.model},
                 {"r", first.rank},
                 {"lora_alpha", alpha_of(first)},
                 {"lora_dropout", job_.lora.dropout},
                 {"target_modules", target_modules(model_.spec, names_, method_)},
                 {"use_rslora", uses_rslora},
                 {"use_dora", false},
                 {"bias", "none"},
                 {"modules_to_save", nullptr},
                 {"inference_mode", true}};
  for (const Method::Adapted& adapted : method_.adapted) {
    if (adapted.rank != first.rank) config["rank_pattern"][adapted.module] = adapted.rank;
    if (alpha_of(adapted) != alpha_of(first))
      config["alpha_pattern"][adapted.module] = alpha_of(adapted);
  }
  write_file(folder / "adapter_config.json", json_text(config, 2) + "\n");
  write_tensors(parameters_, folder / "adapter_model.safetensors",
                [](const Parameter& own) { return own.tensor.value; });
}

void WeightFiles::write(const fs::path& folder, const model::TrainedWith& trained,
                        ThreadPool& pool) const {
  if (!job_.is_full) {
    write_adapter(folder);
    convert::copy_tokenizer(model_.tokenizer_path, folder);
    return write_trained_with(trained, folder);
  }
  const checkpoint::Checkpoint checkpoint = model::open_checkpoint(model_.options);
  const convert::ConvertOptions options;
  const convert::Conversion conversion{options, checkpoint, model_, pool};
  convert::FolderWriter writer(conversion, folder);
  for (const Parameter& parameter : parameters_.all())
    writer.replace(parameter.name, shape_of(parameter), all_of(parameter.tensor.value));
  if (model_.spec.tied_embeddings) writer.leave_out(names_.head + ".weight");
  writer.serve_with(trained);
  writer.finish(nullptr);
}

void WeightFiles::read_moments(const fs::path& file) const {
  const checkpoint::Tensors tensors = checkpoint::read_safetensors(file);
  for (const Parameter& parameter : parameters_.all())
    read_tensor(tensors, parameter.name, parameter, file);
}

void WeightFiles::write_moments(const fs::path& file) const {
  write_tensors(parameters_, file, [](const Parameter& own) { return own.gradient; });
}

}  // namespace chaski::train
