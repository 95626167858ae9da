#pragma once

#include <map>
#include <set>

#include "checkpoint/safetensors/writer.h"
#include "convert/writers.h"
#include "model/loading/tensor_finder.h"
#include "model/loading/tensor_names.h"

namespace chaski::convert {

/// A tensor's name under another root, or with another name for the head.
std::string renamed(const std::string& name, const model::TensorNames& from,
                    const model::TensorNames& to);

/// Copies the tokenizer's files from one folder to another. A GGUF file has none to copy.
void copy_tokenizer(const std::filesystem::path& from, const std::filesystem::path& to);

/// Writes a Hugging Face folder like the source, with other tensors for the layers' matrices.
class FolderWriter {
 public:
  FolderWriter(const Conversion& conversion, std::filesystem::path folder);

  const model::TensorNames& names() const { return names_; }
  std::string written_head() const { return written_name(names_.head); }
  model::TensorFinder& source() { return source_; }

  /// A layer's modules, by the input that they share. The gate is with Part::Up.
  std::map<model::Part, std::vector<std::string>> modules_of(int layer) const;

  /// Takes the place of the module's "weight".
  template <typename T>
  void add(const std::string& module, std::string_view part, std::string_view type,
           std::vector<std::int64_t> shape, const std::vector<T>& values) {
    replaced_.insert(module + ".weight");
    file_.start(written_name(module) + "." + std::string(part), type, std::move(shape));
    file_.append(std::as_bytes(std::span(values)));
  }

  /// Writes `tensor` in the place of the source's of that name.
  void replace(const std::string& name, const checkpoint::Tensor& tensor) {
    replaced_.insert(name);
    copy_tensor(name, tensor);
  }

  /// Writes float32 values in the place of the source's tensor of that name.
  void replace(const std::string& name, std::vector<std::int64_t> shape,
               std::span<const float> values);
  /// Keeps a tensor of the source out of the folder.
  void leave_out(const std::string& name) { left_out_.insert(name); }
  /// The folder gets that chat template and those end tokens.
  void serve_with(model::TrainedWith trained) { trained_with_ = std::move(trained); }

  /// Copies all other tensors and the tokenizer's files, and writes the config. Floats have a null
  /// one.
  void finish(const Json& quantization_config);

 private:
  /// Of a multimodal model only the language model is written, under its own names.
  std::string written_name(const std::string& name) const;
  void write_generation_config() const;
  void copy_tensor(const std::string& name, const checkpoint::Tensor& tensor);

  const Conversion& conversion_;
  std::filesystem::path folder_;
  model::TensorNames names_;
  bool is_wrapped_;
  model::TensorFinder source_;
  checkpoint::SafetensorsWriter file_;
  std::set<std::string> replaced_, left_out_;
  bool is_float32_ = false;
  model::TrainedWith trained_with_;
};

}  // namespace chaski::convert
