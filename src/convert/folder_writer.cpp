#include "convert/folder_writer.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/layout.h"
#include "model/config/architecture.h"
#include "model/config/wrappers.h"
#include "model/loading/find_weights.h"
#include "model/loading/stored_rows.h"
#include "model/loading/stored_segments.h"

namespace chaski::convert {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMoreTemplatesName = "additional_chat_templates";

std::size_t header_room(const checkpoint::Checkpoint& checkpoint) {
  constexpr int kMaxPartsOfAModule = 4;
  std::size_t room = 0;
  for (const auto& [name, tensor] : checkpoint.tensors)
    room += kMaxPartsOfAModule * checkpoint::SafetensorsWriter::room_for(name);
  return room;
}

void copy_if_present(const fs::path& from, const fs::path& to) {
  if (!fs::is_regular_file(from)) return;
  fs::create_directories(to.parent_path());
  write_file(to, read_file(from));
}

void copy_files(const fs::path& from, std::string_view ending, const fs::path& to,
                std::string_view start = "") {
  if (!fs::is_directory(from)) return;
  for (const std::string& name : checkpoint::list_folder(from)) {
    if (name.starts_with(start) && name.ends_with(ending)) copy_if_present(from / name, to / name);
  }
}

}  // namespace

std::string renamed(const std::string& name, const model::TensorNames& from,
                    const model::TensorNames& to) {
  if (name.starts_with(from.head)) return to.head + name.substr(from.head.size());
  return name.starts_with(from.root) ? to.root + name.substr(from.root.size()) : name;
}

void copy_tokenizer(const fs::path& from, const fs::path& to) {
  copy_files(from / kMoreTemplatesName, ".jinja", to / kMoreTemplatesName);
  for (const std::string_view name : checkpoint::kTokenizerFileNames)
    copy_if_present(from / name, to / name);
  copy_if_present(from / "tekken.json", to / "tekken.json");
}

FolderWriter::FolderWriter(const Conversion& conversion, fs::path folder)
    : conversion_(conversion),
      folder_(std::move(folder)),
      names_(names_in(conversion.checkpoint, conversion.model.spec)),
      is_wrapped_(model::wrapped_type_of(conversion.checkpoint).has_value()),
      source_(conversion.checkpoint),
      file_(folder_ / "model.safetensors", header_room(conversion.checkpoint)) {
  if (conversion.model.tokenizer && !fs::is_directory(conversion.model.tokenizer_path))
    fail("--tokenizer should be a folder here, whose files are copied");
  find_weights(conversion.model.spec, names_, source_);
  if (is_wrapped_) log_note("the output is the language model alone, without the vision tower");
}

std::string FolderWriter::written_name(const std::string& name) const {
  return is_wrapped_ ? renamed(name, names_, model::TensorNames()) : name;
}

std::map<model::Part, std::vector<std::string>> FolderWriter::modules_of(int layer) const {
  const model::ModelSpec& spec = conversion_.model.spec;
  std::map<model::Part, std::vector<std::string>> modules;
  for (const model::Projection& projection : projections_of(spec, layer)) {
    std::vector<std::string>& group = modules[projection.input()];
    for (const model::StoredSegment& segment : stored_segments(spec, names_, projection)) {
      if (std::ranges::count(group, segment.module) == 0) group.push_back(segment.module);
    }
  }
  return modules;
}

void FolderWriter::finish(const Json& quantization_config) {
  for (const auto& [name, tensor] : conversion_.checkpoint.tensors) {
    if (!replaced_.contains(name) && !left_out_.contains(name) && !name.ends_with(".inv_freq") &&
        !checkpoint::is_of_a_tower(name))
      copy_tensor(name, tensor);
  }
  file_.finish();

  Json config = model::text_config_of(conversion_.checkpoint);
  if (is_wrapped_) config["tie_word_embeddings"] = conversion_.model.spec.tied_embeddings;
  if (conversion_.model.spec.tied_embeddings && replaced_.contains(names_.head + ".weight"))
    config["tie_word_embeddings"] = false;
  if (!quantization_config.is_null()) config["quantization_config"] = quantization_config;
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (is_float32_ && config.contains(key)) config[key] = "float32";
  }
  write_file(folder_ / checkpoint::kConfigName, config.dump(2) + "\n");
  write_generation_config();
  // Other engines need the code that the configs name.
  copy_files(conversion_.checkpoint.path, ".py", folder_);
  const fs::path& tokenizer = conversion_.model.tokenizer_path;
  if (tokenizer != conversion_.checkpoint.path)
    copy_files(tokenizer, ".py", folder_, "tokenization");
  copy_tokenizer(tokenizer, folder_);
  trained_with_.write_templates(folder_);
}

void FolderWriter::write_generation_config() const {
  const fs::path target = folder_ / checkpoint::kGenerationConfigName;
  if (trained_with_.end_tokens.empty())
    return copy_if_present(conversion_.checkpoint.path / checkpoint::kGenerationConfigName, target);
  std::vector<TokenId> ends = trained_with_.end_tokens;
  for (const TokenId token : conversion_.model.end_tokens) {
    if (std::ranges::count(ends, token) == 0) ends.push_back(token);
  }
  Json config = *conversion_.checkpoint.generation_config;
  config["eos_token_id"] = ends;
  // With this key, transformers would take the end tokens from config.json again.
  config.erase("_from_model_config");
  write_file(target, config.dump(2) + "\n");
}

void FolderWriter::replace(const std::string& name, std::vector<std::int64_t> shape,
                           std::span<const float> values) {
  replaced_.insert(name);
  is_float32_ = true;
  file_.start(written_name(name), "F32", std::move(shape));
  file_.append(std::as_bytes(values));
}

void FolderWriter::copy_tensor(const std::string& name, const checkpoint::Tensor& tensor) {
  const quant::Format* format = quant::find_format(tensor.type);
  if (!tensor.strides.empty() && (tensor.shape.size() > 2 || format == nullptr))
    fail("the tensor {} has a layout that chaski cannot copy", name);
  file_.start(written_name(name), tensor.type, tensor.shape);
  if (tensor.strides.empty()) {
    file_.append(tensor.bytes);
  } else {
    const quant::Weights rows = model::stored_rows(tensor, *format);
    std::vector<std::byte> bytes(std::size_t{1} * rows->columns() * format->block_bytes);
    for (int row = 0; row < rows->rows(); ++row) {
      rows->read_floats(row, 0, rows->columns(), bytes.data());
      file_.append(bytes);
    }
  }
  tensor.file->release(tensor.bytes);
}

}  // namespace chaski::convert
