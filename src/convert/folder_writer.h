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

  /// Copies all other tensors and the tokenizer's files, and writes the config. Floats have a null
  /// one.
  void finish(const Json& quantization_config);

 private:
  /// Of a multimodal model only the language model is written, under its own names.
  std::string written_name(const std::string& name) const;
  void copy_tensor(const std::string& name, const checkpoint::Tensor& tensor);

  const Conversion& conversion_;
  std::filesystem::path folder_;
  model::TensorNames names_;
  bool is_wrapped_;
  model::TensorFinder source_;
  checkpoint::SafetensorsWriter file_;
  std::set<std::string> replaced_;
};

}  // namespace chaski::convert
