#pragma once

#include <string>
#include <vector>

#include "model/model.h"
#include "plan/answer.h"

// What transformers, PEFT and DeepSpeed keep on a card while they fine-tune with AdamW.
namespace chaski::plan {

struct TrainingJob {
  bool is_lora = true;
  std::int64_t tokens = 0;  ///< in one card's batch
  int lora_rank = 8;
  std::vector<std::string> lora_targets = {"all"};
  bool recomputes = true;
  bool offloads_optimizer = false, offloads_weights = false;
  int float_bytes = 2;       ///< of weights and activations
  int quantization_bit = 0;  ///< QLoRA: 4 or 8, to which bitsandbytes rounds the base
};

class TrainingMemory {
 public:
  TrainingMemory(const model::Model& model, TrainingJob job);

  MemoryBreakdown breakdown(int cards, int zero_stage) const;
  /// What offloading puts in the hosts' memory, all together.
  std::uint64_t host_bytes() const;
  std::uint64_t trained_parameters() const { return trained_; }

 private:
  /// For each token, of what the forward pass saves for the backward pass.
  std::uint64_t saved_by_norm() const;
  std::uint64_t saved_by_layer() const;
  void add_activations(MemoryBreakdown& breakdown) const;
  void count_quantized();
  MemoryBreakdown::Part weights(int sharers) const;

  model::ModelSpec spec_;
  TrainingJob job_;
  std::uint64_t parameters_, trained_, largest_module_;
  std::uint64_t saved_by_adapters_ = 0;
  // Of the modules that QLoRA rounds: their parameters, their bytes, and the largest one's
  // parameters.
  std::uint64_t quantized_ = 0, quantized_bytes_ = 0, largest_quantized_ = 0;
};

}  // namespace chaski::plan
