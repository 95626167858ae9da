#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"

namespace chaski::decoder {

using Matrix = std::unique_ptr<backend::Matrix>;
using Norm = std::unique_ptr<backend::Norm>;

/// What passes between the operations of a step.
struct Buffers {
  using Activations = std::unique_ptr<backend::Activations>;

  Buffers(const model::ModelSpec& spec, backend::Backend& device, bool takes_adapters = false);

  Activations hidden, normed;  // [row][hidden]
  Activations qkv;             // [row][(heads + 2 × kv_heads) × head_size]
  Activations attended;        // [row][heads × head_size]
  Activations expanded;        // [row][feed_forward]
  Activations term;            // [row][hidden], this rank's part of a sum; null for one rank
  Activations gates;           // [row][feed_forward], for steps with adapters
  bool is_adapted = false;     // whether this step has any
};

/// Shows calibration the input of each matmul, in the order of this list.
enum class Matmul { Qkv, AttentionOutput, Up, Down };
using Tap = std::function<void(Matmul, const backend::Activations&)>;

/// Null for a norm that the model does not have.
Norm load_norm(const std::optional<ops::NormWeights>& norm, backend::Backend& device);

class Layer {
 public:
  /// `index` is its place in the KV cache. `device` must outlive this.
  Layer(const model::ModelSpec& spec, const model::LayerWeights& weights, int index,
        backend::Backend& device, Progress& progress);

  /// Updates `hidden`. The last layer keeps only the rows that make logits.
  void run(Buffers& buffers, bool is_last, const Tap& tap = {}) const;

 private:
  void adapt(const backend::Activations& in, model::Adapted matmul, backend::Activations& out,
             const Buffers& buffers) const;
  void expand(Buffers& buffers) const;
  void add_branch(const backend::Activations& in, const Matrix& weights, model::Adapted matmul,
                  const Norm& norm, Buffers& buffers) const;

  backend::Backend& device_;
  int index_;
  bool is_parallel_;
  Norm attention_norm_, query_norm_, key_norm_, attention_output_norm_, mlp_norm_, mlp_output_norm_;
  Matrix qkv_, attention_output_, gate_, up_, down_;
};

}  // namespace chaski::decoder
