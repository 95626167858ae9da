#pragma once

#include <string>
#include <vector>

#include "model/loading/tensor_names.h"
#include "model/model.h"

namespace chaski::model {
struct StoredAdapter;
}

namespace chaski::train {

/// LoRA's settings, under LLaMA-Factory's names.
struct LoraOptions {
  int rank = 8;
  double alpha = 16;
  double dropout = 0;
  std::vector<std::string> targets;  ///< ends of the modules' names, or "all"
  bool uses_rslora = false;
};

/// Which weights of a model are trained.
struct Method {
  struct Adapted {
    std::string module;
    int rank;
    float scale;
  };

  bool is_full = false;
  std::vector<Adapted> adapted;  ///< for LoRA, in the order of the layers
  float dropout = 0;
};

/// What PEFT calls a module's two matrices.
std::string lora_a_name(const std::string& module);
std::string lora_b_name(const std::string& module);

/// The names that a method and its parameters use. Adapters have those of transformers' modules,
/// whatever the format of their base.
model::TensorNames names_for_training(const model::Model& model, bool is_full);

// These refuse a model that they cannot train.
Method full_method(const model::Model& model);
Method lora_method(const model::Model& model, const model::TensorNames& names,
                   const LoraOptions& options);
/// To go on from an adapter, with its own modules, ranks and scales.
Method lora_method(const model::Model& model, const model::TensorNames& names,
                   const model::StoredAdapter& adapter, float dropout);

}  // namespace chaski::train
