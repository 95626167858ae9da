#pragma once

#include "backend/cpu/float_rows.h"
#include "parallel/ordered_all_reduce.h"

namespace chaski::backend::cpu {

/// What passes between the CPUs that share a model.
class RankExchange {
 public:
  RankExchange(parallel::Group& group, int own_tokens, int logit_rows);

  static std::size_t bytes_for(int ranks, int own_tokens, int logit_rows);

  void sum(FloatRows& rows, int count);

  FloatRows& own_logits() { return own_logits_; }
  void join_logits(int count, FloatRows& all);

  /// Ranks with other kernels could round a draw differently, so the first one's choices count.
  void agree_on(std::vector<TokenId>& tokens);

 private:
  parallel::Group& group_;
  parallel::OrderedAllReduce all_reduce_;
  FloatRows own_logits_, gathered_logits_;
};

}  // namespace chaski::backend::cpu
