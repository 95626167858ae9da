#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "base/system/mapped_file.h"
#include "quant/weight_rows.h"

namespace chaski::model {

inline constexpr int kDefaultLoraRank = 16;
inline constexpr int kMaxLoraRank = 512;

/// A LoRA adapter's folder, as PEFT writes it.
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
  MappedFiles files;                      ///< which `updates` are read from

  /// Refuses, by name, any option or tensor that chaski would not follow.
  static StoredAdapter read(const std::filesystem::path& path);
};

/// Whether a checkpoint's folder holds an adapter beside its weights, which transformers applies.
bool has_adapter(const std::filesystem::path& folder);

}  // namespace chaski::model
