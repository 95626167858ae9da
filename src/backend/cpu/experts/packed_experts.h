#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "backend/cpu/matmul/packed_matrix.h"

namespace chaski::backend::cpu {

/// One expert, packed in memory or left in its file. It gives the same bits from either.
struct PackedExpert {
  explicit PackedExpert(const ops::ExpertWeights& weights)
      : gate(weights.gate), up(weights.up), down(weights.down) {}

  std::size_t bytes() const { return gate.bytes() + up.bytes() + down.bytes(); }
  std::size_t held_bytes() const { return gate.held_bytes() + up.held_bytes() + down.held_bytes(); }
  bool is_in_memory() const { return gate.bands()[0].bytes != nullptr; }

  void pack(std::byte* memory, Packer packer, Progress* progress);
  void leave_in_file();
  void release_source() const;
  void prefetch_layout() const;

  PackedMatrix gate, up, down;
  double use = 0;  ///< how often steps have needed it lately
};

/// Keeps the most used experts of all layers in a limited room.
class ExpertCache {
 public:
  /// `room` is what is left of the memory for weights. It must outlive this.
  ExpertCache(std::uint64_t& room, Packer packer) : room_(room), packer_(packer) {}

  /// Packs an expert that is in its file, if there is room or it is clearly used more than another.
  void offer(PackedExpert& expert);

 private:
  struct Entry {
    PackedExpert* expert;
    Pages pages;
  };

  std::uint64_t& room_;
  Packer packer_;
  std::vector<Entry> entries_;
};

class PackedExperts final : public Experts {
 public:
  /// Packs them all.
  PackedExperts(std::span<const ops::ExpertWeights> weights, Packer packer, Progress& progress);

  /// Leaves them in their files until `cache` takes them. It must not be used once these are gone.
  PackedExperts(std::span<const ops::ExpertWeights> weights, ExpertCache& cache);

  const PackedExpert& at(int index) const { return experts_[index]; }

  // These come before and after a step reads the experts with these indices.
  void begin_step(std::span<const int> used);
  void end_step(std::span<const int> used) const;

 private:
  std::deque<PackedExpert> experts_;
  Pages pages_;
  ExpertCache* cache_ = nullptr;
};

}  // namespace chaski::backend::cpu
