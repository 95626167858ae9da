#include "backend/cpu/rank_exchange.h"

#include <algorithm>

namespace chaski::backend::cpu {

RankExchange::RankExchange(parallel::Group& group, int own_tokens, int logit_rows)
    : group_(group),
      all_reduce_(group),
      own_logits_(logit_rows, own_tokens),
      gathered_logits_(logit_rows * group.size(), own_tokens) {}

std::size_t RankExchange::bytes_for(int ranks, int own_tokens, int logit_rows) {
  return FloatRows::bytes_for(logit_rows * (ranks + 1), own_tokens) +
         sizeof(float) * parallel::OrderedAllReduce::kMaxValuesAtOnce;
}

void RankExchange::sum(FloatRows& rows, int count) {
  all_reduce_.sum({rows.row(0), rows.row(count)});
}

void RankExchange::join_logits(int count, FloatRows& all) {
  group_.all_gather(std::as_bytes(std::span(own_logits_.row(0), own_logits_.row(count))),
                    reinterpret_cast<std::byte*>(gathered_logits_.row(0)));
  const int share = own_logits_.columns();
  for (int row = 0; row < count; ++row) {
    for (int first = 0; first < all.columns(); first += share) {
      std::copy_n(gathered_logits_.row(first / share * count + row),
                  std::min(share, all.columns() - first), all.row(row) + first);
    }
  }
}

void RankExchange::agree_on(std::vector<TokenId>& tokens) {
  std::copy_n(group_.gathered<TokenId>(tokens).begin(), tokens.size(), tokens.begin());
}

}  // namespace chaski::backend::cpu
