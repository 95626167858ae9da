#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/decoding/reply_text.h"
#include "engine/decoding/token_rules.h"

namespace chaski::engine {

/// The output that chooses the token at `position` from a row's logits, before any rules.
backend::Step::Output sampled_output(const SamplingParams& params, int row,
                                     std::uint64_t random_key, int position);

/// A prompt and one reply to it: what to ask of its logits, and what the answers mean. Where its
/// tokens are in the cache is the scheduler's business.
class Sequence {
 public:
  /// `rules` must outlive this.
  Sequence(std::shared_ptr<const PreparedRequest> request, int choice, const SequenceRules& rules);

  /// The prompt, then the reply.
  std::span<const TokenId> tokens() const { return tokens_; }
  const PreparedRequest& request() const { return *request_; }
  const TokenRules& token_rules() const { return token_rules_; }
  int prompt_size() const { return static_cast<int>(request_->prompt.size()); }
  int reply_size() const { return static_cast<int>(tokens_.size()) - prompt_size(); }
  std::uint64_t random_key() const { return random_key_; }
  int max_size() const { return max_size_; }
  bool is_finished() const { return is_finished_; }
  bool is_beam() const { return sampling().beam_width > 1; }
  /// Whether the next token can be chosen only once the host has seen the last.
  bool needs_last_token() const { return is_beam() || token_rules_.depend_on_the_reply(); }

  /// The first position that has to be computed even if the cache holds it.
  int first_unscored() const {
    return next_to_score_ + 1 < score_until_ ? next_to_score_ : max_size_;
  }

  /// Drops the end of a draft that the reply could not have.
  void trim(std::vector<TokenId>& draft) const;

  /// Adds the outputs for the step's last chunk. It `samples` if it ends with the latest token and
  /// then `draft`: one token after each.
  void add_outputs(bool samples, std::span<const TokenId> draft, backend::Step& step);

  /// Takes the results of one call of `add_outputs`. A sampled token counts if the draft up to it
  /// was right, so the reply is the one that it would be with no draft. A beam's is left to its
  /// search.
  Completion accept(std::span<backend::OutputResult> results, bool sampled,
                    std::span<const TokenId> draft = {});

  void add_token(TokenScore score, Completion& added);
  /// Ends the reply, and adds to `last` the text that was held back.
  void finish(FinishReason reason, Completion& last);
  /// Ends it because no token can follow.
  void fail(Completion& last);
  /// Ends it where its grammar lets it, or with an error if it misses a rule that the grammar
  /// could not hold it to.
  void finish_checked(Completion& last);

 private:
  const SamplingParams& sampling() const { return request_->sampling(); }
  /// For the chunk that ends a prompt which is pooled.
  backend::Step::Output pooled_output(const backend::Step::Chunk& chunk) const;
  bool reply_ends_with(std::span<const TokenId> tokens) const;
  backend::Step::Output next_token_output(int row, int position, const TokenRules& rules,
                                          backend::Step& step) const;

  std::shared_ptr<const PreparedRequest> request_;
  const SequenceRules* rules_;
  std::uint64_t random_key_;
  int max_size_;
  int score_until_;    ///< the prompt's size if it is to be scored, or else 0
  int next_to_score_;  ///< the position whose logits score the token after it
  std::vector<TokenId> tokens_;
  TokenRules token_rules_;
  ReplyText text_;
  bool is_finished_ = false;
};

}  // namespace chaski::engine
