#pragma once

#include <string>
#include <vector>

#include "base/system/files.h"
#include "chaski/options.h"

// The files that flags make a command read, for `check_outputs`. Nothing is downloaded.
namespace chaski::cli {

/// The files of the model, its tokenizer, its adapter, its draft model and its cache's scales.
std::vector<FlagPath> engine_inputs(const EngineOptions& options);

/// The files of `chaski plan`. `recipe` is a LLaMA-Factory YAML, or empty.
std::vector<FlagPath> plan_inputs(const std::string& recipe, const std::vector<std::string>& models,
                                  const std::vector<std::string>& devices,
                                  const ModelOptions& options);

}  // namespace chaski::cli
