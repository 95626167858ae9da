#pragma once

#include <optional>
#include <string>

#include "chaski/options.h"
#include "cli/command_line.h"

namespace chaski::cli {

/// The engine's flags that llama.cpp spells or counts in a way of its own.
class LlamaCppFlags {
 public:
  void declare(Flags& flags, EngineOptions& options);
  void apply(EngineOptions& options) const;

 private:
  std::string gpu_layers_;
  std::string flash_attention_;
  std::string key_type_, value_type_;
  std::optional<int> batch_size_;
  std::optional<int> batch_threads_;
  bool embeds_ = false, reranks_ = false;
};

/// Expands \n, \r, \t, quotes and backslashes. Any other backslash stays.
std::string expand_escapes(std::string_view text);

}  // namespace chaski::cli
