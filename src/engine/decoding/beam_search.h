#pragma once

#include <optional>
#include <vector>

#include "engine/decoding/sequence.h"

namespace chaski::engine {

/// Chooses beams as transformers does. Each beam is a sequence that the scheduler runs like any
/// other.
class BeamSearch {
 public:
  struct Fork {
    int parent;
    Sequence sequence;
  };

  /// How many of a beam's likeliest tokens are enough, however many of them end it.
  static int candidates_for(const SamplingParams& sampling, const SequenceRules& rules);

  /// It starts with one beam, the prompt.
  BeamSearch(const SamplingParams& sampling, const SequenceRules& rules);

  /// Takes the result of a beam's last output. Returns whether every beam now has one.
  bool offer(int beam, const Sequence& sequence, backend::OutputResult result);
  /// The beams of the next round. With none, the search is over.
  std::vector<Fork> advance();

  /// The `n` best, best first. Those that it did not find are empty, and end with `reason`.
  std::vector<Completion> replies(FinishReason reason, const std::string& error) const;

 private:
  struct Beam {
    Completion reply;
    float total = 0;
    std::optional<Sequence> sequence;
    TokenScore next;
  };
  struct Candidate {
    int beam;
    TokenId token;
    float total;
  };

  TokenScore score_of(const Beam& beam, TokenId token) const;
  float score(float total, int length) const;
  bool is_settled(int length, int max_length) const;

  int width_, replies_, candidates_each_;
  float length_penalty_;
  EarlyStopping early_stopping_;
  std::vector<Beam> beams_;
  std::vector<Candidate> candidates_;
  std::vector<std::pair<float, Completion>> finished_;  ///< best first
  Completion failure_;  ///< has the error of the last beam that failed
};

}  // namespace chaski::engine
