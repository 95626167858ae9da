#pragma once

#include <filesystem>
#include <string>

#include "plan/training/training.h"

namespace chaski::plan {

/// Fills what `options` leave unset from a LLaMA-Factory YAML. Returns the model that it names.
std::string read_llama_factory(const std::filesystem::path& path, TrainingOptions& options);

/// What a YAML makes the plan read. Each is empty if the YAML names none, or none that is here.
struct RecipeInputs {
  std::string model;
  std::filesystem::path deepspeed_file;
};

RecipeInputs inputs_of_llama_factory(const std::filesystem::path& path);

}  // namespace chaski::plan
