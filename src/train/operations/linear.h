#pragma once

#include "train/operations/frozen_matrix.h"
#include "train/operations/pass.h"
#include "train/operations/tape.h"

namespace chaski::train {

/// A projection: a frozen matrix with any adapters, or matrices that are trained whole.
struct Linear {
  /// One of the checkpoint's modules. Its parameters have the checkpoint's order of rows and
  /// columns.
  struct Module {
    int rows;
    /// The projection's output `outputs[i]` is the module's row `own_rows[i]`.
    std::vector<int> outputs, own_rows;
    std::vector<int> columns;  ///< of the module, for each input; empty if they are in order

    // Trained whole. The bias may be null.
    const Tensor *weight = nullptr, *bias = nullptr;
    // LoRA adds scale × b a dropout(x).
    const Tensor *a = nullptr, *b = nullptr;
    float scale = 0, dropout = 0;
    std::uint64_t dropout_key = 0;
  };

  int outputs;
  const FrozenMatrix* frozen = nullptr;
  std::vector<Module> modules;  ///< those with parameters

  /// It and `pass` must outlive the tape.
  Tensor forward(Tape& tape, const Pass& pass, const Tensor& in) const {
    return forward(tape, pass, in, tape.workspace().token_rows(in.rows(), outputs));
  }
  Tensor forward(Tape& tape, const Pass& pass, const Tensor& in, Rows out) const;

  /// These rows of the weights, for an embedding. `rows` must outlive the tape.
  Tensor look_up(Tape& tape, std::span<const int> rows) const;
};

}  // namespace chaski::train
