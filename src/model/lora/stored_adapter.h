#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/system/mapped_file.h"
#include "checkpoint/checkpoint.h"
#include "model/loading/tensor_names.h"
#include "model/lora/trained_with.h"
#include "model/spec.h"
#include "quant/weight_rows.h"

namespace chaski::model {

inline constexpr int kDefaultLoraRank = 16;
inline constexpr int kMaxLoraRank = 512;

/// A LoRA adapter in its files: a folder as PEFT writes it, or a GGUF file as llama.cpp does.
struct StoredAdapter {
  /// The module's weights gain scale × b × a.
  struct Update {
    quant::Weights a, b;
    float scale;
  };

  std::filesystem::path path;
  std::string base;  ///< the model that it says it is for
  bool covers_all_layers = false;
  std::map<std::string, Update> updates;  ///< by module
  MappedFiles files;                      ///< which the tensors are read from
  std::string gguf_architecture;          ///< empty for a folder
  /// PEFT's `modules_to_save`: tensors that take the place of the model's.
  checkpoint::Tensors replacements;
  TrainedWith trained_with;

  /// Adds the update that two of the tensors make, with a scale of 1.
  Update& add_update(const std::string& module, const checkpoint::Tensors& tensors,
                     const std::string& a, const std::string& b);
};

/// `name` is a folder, a GGUF file or a hub name. Refuses, by name, any option or tensor that
/// chaski would not follow.
StoredAdapter open_stored_adapter(const std::string& name, bool offline);
StoredAdapter read_peft_folder(const std::filesystem::path& path);
StoredAdapter read_gguf_adapter(const std::filesystem::path& path);

/// What the adapter calls the model's modules, and how it orders their rows.
TensorNames names_in(const StoredAdapter& stored, const ModelSpec& spec);

/// Whether a checkpoint's folder holds an adapter beside its weights, which transformers applies.
bool has_adapter(const std::filesystem::path& folder);

}  // namespace chaski::model
