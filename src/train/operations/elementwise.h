#pragma once

#include "train/operations/pass.h"
#include "train/operations/tape.h"

// Operations that take each value, or each row, by itself.
namespace chaski::train {

/// one + factor × other
Tensor add(Tape& tape, const Tensor& one, const Tensor& other, float factor = 1);
Tensor scale(Tape& tape, const Tensor& in, float factor);

/// activation(gates) × ups, or activation(gates) if `ups` is null.
Tensor gate(Tape& tape, const ops::Gating& gating, const Tensor& gates, const Tensor* ups);
/// Each row times the sigmoid of its one logit.
Tensor gate_rows(Tape& tape, const Tensor& in, const Tensor& logits);

/// Zeroes a `share` of the values, and scales up the rest. `key` tells modules apart.
Tensor dropout(Tape& tape, const Pass& pass, const Tensor& in, float share, std::uint64_t key);

/// These rows of `in`, which may repeat. `rows` must outlive the tape.
Tensor take_rows(Tape& tape, const Tensor& in, std::span<const int> rows);
/// Column `places[i]` is column i of `in`. `places` must outlive the tape.
Tensor move_columns(Tape& tape, const Tensor& in, std::span<const int> places);

}  // namespace chaski::train
