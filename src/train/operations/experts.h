#pragma once

#include "backend/cpu/experts/expert_chooser.h"
#include "train/operations/frozen_matrix.h"
#include "train/operations/tape.h"

namespace chaski::train {

/// A layer's routed experts. They are frozen, and pass the gradient on to their input and to the
/// router's logits.
struct RoutedExperts {
  struct Expert {
    const FrozenMatrix *gate_and_up, *down;
  };

  ops::Routing routing;
  ops::Gating gating;
  backend::cpu::ExpertChooser chooser;
  std::vector<Expert> experts;

  /// Σ weight × expert(in) over each row's experts. This must outlive the tape.
  Tensor forward(Tape& tape, const Tensor& in, const Tensor& logits) const;
};

}  // namespace chaski::train
