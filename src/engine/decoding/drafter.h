#pragma once

#include <memory>
#include <span>
#include <vector>

#include "chaski/request.h"

namespace chaski::engine {

/// Guesses how replies go on. A wrong guess costs time, and changes nothing else.
class Drafter {
 public:
  /// With more sequences, steps are bound by arithmetic, and no row is free.
  static constexpr int kMaxSequences = 6;

  struct DraftRequest {
    std::span<const TokenId> tokens;
    const SamplingParams& sampling;
    int most;
    std::uint64_t seed;
    /// For a drafter that works in the sequence's own cache.
    struct Cached {
      std::span<const int> blocks;  ///< its table, which has room for the draft
      int state;
      std::uint64_t random_key;  ///< of the reply's draws
    } cached{};
  };

  virtual ~Drafter() = default;

  /// What guessing a token costs, as a share of a step.
  virtual double cost() const = 0;
  virtual bool uses_cache() const { return false; }
  virtual std::vector<std::vector<TokenId>> guess(std::span<const DraftRequest> draft_requests) = 0;
};

/// Copies what followed the last tokens the last time that they came.
std::unique_ptr<Drafter> ngram_drafter();

/// How well one sequence's drafts have done of late.
class DraftRecord {
 public:
  /// So many that the last is still likely enough to pay for its row.
  int length_for(int most, int sequences, double cost);
  void count(int drafted, int accepted);

 private:
  double hits_ = 0, tries_ = 0;
};

}  // namespace chaski::engine
