#pragma once

#include "parallel/group.h"
#include "train/network/parameters.h"

namespace chaski::train {

/// Under transformers' names and with its defaults.
struct AdamOptions {
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 1;  ///< 0 for no clipping
};

/// AdamW. Each rank keeps the moments of its share of the parameters, and updates that share.
/// All ranks call each function together.
class Optimizer {
 public:
  enum class State { Values, FirstMoments, SecondMoments };

  /// Allocates `parameters`. `ranks` is null for one process. All must outlive this.
  Optimizer(Parameters& parameters, const AdamOptions& options, const Workspace& workspace,
            parallel::Group* ranks);

  /// Of one rank: the values and gradients of so many parameters, and its share of their moments.
  static std::uint64_t parameter_bytes(std::size_t count);
  static std::uint64_t moment_bytes(std::size_t count, int ranks);

  /// Sums the gradients over the ranks, and returns their norm.
  double sum_gradients();
  /// Clips the summed gradients, applies them, and clears them. `step` counts from 1.
  void update(int step, double rate, double gradient_norm);

  // Between updates the gradients' memory is free, and carries whole tensors to and from files.
  /// `fill` writes all of `state` into the first rank's gradients.
  void import_state(State state, const std::function<void()>& fill);
  /// `use` finds all of `state` in the first rank's gradients.
  void export_state(State state, const std::function<void()>& use);

 private:
  /// The parameters are cut into blocks, of which each rank has one piece.
  std::span<float> own_piece(std::span<float> all, int block) const;
  std::span<float> piece_of(State state, int block) const;
  void reduce_scatter();
  /// Gathers every rank's pieces of `state` into `all`.
  void gather(State state, std::span<float> all);
  void clear_gradients();

  Parameters& parameters_;
  AdamOptions options_;
  const Workspace& workspace_;
  parallel::Group* ranks_;
  int rank_, rank_count_, blocks_;
  Pages moments_;  ///< [first, second][block][piece]
};

}  // namespace chaski::train
