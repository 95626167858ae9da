#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/experts/packed_experts.h"
#include "backend/cpu/experts/router.h"
#include "backend/cpu/matmul/band_runner.h"

namespace chaski::backend::cpu {

/// Runs a layer's experts on a step's rows. A pair is a row and one of its experts. Pairs are
/// sorted by expert, so that each expert is read once and all share one dispatch to the threads.
class GroupedMatmul {
 public:
  struct Call {
    const FloatRows& in;
    int rows;
    const CpuRouter& router;
    const FloatRows& routes;
    PackedExperts& experts;
    const ops::Gating& gating;
    bool adds;
    FloatRows& out;
  };

  /// The first three must outlive this.
  GroupedMatmul(const Kernels& kernels, ThreadPool& pool, BandRunner& runner,
                const ExpertSizes& sizes, FloatType dtype, int max_rows);

  static std::size_t bytes_for(const ExpertSizes& sizes, FloatType dtype, int max_rows);

  /// See Ops::mix_experts.
  void run(const Call& call);

  std::uint64_t experts_read() const { return experts_read_; }

 private:
  /// An expert that has rows in this step.
  struct Group {
    const PackedExpert* expert;
    int first_pair, pairs;
    PreparedInput gate, up, down;
  };

  /// Some bands of a group's gate and up, times some of its pairs.
  struct ExpandTask {
    int group;
    int first_band, bands;
    int first, pairs;  ///< within the group
  };

  void sort_pairs(const Call& call);
  void prepare_inputs(const Call& call);
  void plan_expansion();
  void expand(const Call& call);
  /// Stores a band's activations as the down projection's inputs. If that reorders its columns,
  /// they wait as floats until all bands are there.
  void keep_activations(const Group& group, const ExpandTask& task, const PackedMatrix::Band& band,
                        float* activations);
  void prepare_reordered_activations();
  void contract(const Call& call);

  /// Adds every expert's share to some bands of some rows.
  void contract_part(const Call& call, quant::Range bands, quant::Range rows, int thread);

  const Kernels& kernels_;
  ThreadPool& pool_;
  BandRunner& runner_;
  std::size_t input_bytes_, activation_bytes_;  ///< that a pair has in the pages below
  Pages gate_inputs_, up_inputs_, down_inputs_;
  FloatRows activations_;  ///< by pair

  std::vector<int> used_;  ///< the expert of each group
  std::vector<Group> groups_;
  // By pair. Within a group, rows rise.
  std::vector<int> rows_, group_of_pair_;
  std::vector<float> weights_;
  std::vector<int> pairs_of_rows_;  ///< [row][place]
  std::vector<ExpandTask> tasks_;
  std::uint64_t experts_read_ = 0;
};

}  // namespace chaski::backend::cpu
