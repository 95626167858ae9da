#pragma once

#include "backend/workload.h"

namespace chaski::backend {

inline constexpr int kSmallColumns = 1024;  ///< enough for a card to split a sum
inline constexpr int kSmallRows = 64;
inline constexpr int kSmallExpertInputs = 256;

/// A workload with one small part for each kind that `model` has: matrices and experts by their
/// formats, and attention and delta nets by their heads. Its weights are random, and its matrices
/// come in twos: a gate and its up projection.
Workload small_workload(const Workload& model);

}  // namespace chaski::backend
