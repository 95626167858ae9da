#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/step.h"
#include "engine/prepared_request.h"
#include "model/pooling/spec.h"

namespace chaski::engine {

/// What every sequence of one engine goes by.
struct SequenceRules {
  int max_size = 0;
  std::vector<TokenId> end_tokens;
  const tokenizer::Tokenizer* tokenizer = nullptr;
  int vocabulary = 0;
  const model::PoolingSpec* pooling = nullptr;
};

/// Which tokens may come next in a reply, and how their logits change: bias, penalties, bad words
/// and the grammar. A copy can look ahead along a draft.
class TokenRules {
 public:
  /// Both must outlive this.
  TokenRules(const PreparedRequest& request, const SequenceRules& rules);

  bool depend_on_the_reply() const;
  void push(TokenId token);
  /// Gives `output` the mask and adjustments for the token after `length` others.
  void apply(int length, backend::Step::Output& output, backend::Step& step) const;

  /// Whether the grammar has nothing more to add, or has refused a token.
  bool is_complete() const;
  /// Whether the rules leave any token to follow `length` others.
  bool allow_any(int length) const;
  /// Why the grammar could not be followed, if so.
  const std::string& problem() const { return problem_; }

 private:
  bool has_penalties() const;
  std::vector<TokenId> ending_tokens() const;
  void add_penalties(std::vector<backend::Step::Adjustment>& adjustments) const;
  void add_mask(std::vector<std::uint32_t>& words) const;

  const PreparedRequest* request_;
  const SamplingParams* sampling_;
  const SequenceRules* rules_;
  grammar::Matcher* matcher_;
  int state_;
  std::vector<TokenId> reply_;             ///< kept only for bad sequences
  std::map<TokenId, int> times_in_reply_;  ///< kept only for penalties
  mutable std::string problem_;
};

}  // namespace chaski::engine
