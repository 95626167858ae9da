#include "chaski/request.h"

#include <array>
#include <iterator>

namespace chaski {
namespace {

template <typename T>
void move_to_end(std::vector<T>& from, std::vector<T>& to) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

}  // namespace

const char* name_of(FinishReason reason) {
  constexpr std::array kNames = {"stop", "length", "abort", "error"};
  return kNames.at(static_cast<int>(reason));
}

void Completion::append(Completion later) {
  text += later.text;
  move_to_end(later.token_ids, token_ids);
  move_to_end(later.scores, scores);
  move_to_end(later.prompt_scores, prompt_scores);
  move_to_end(later.vector, vector);
  cached_tokens += later.cached_tokens;
  queue_seconds += later.queue_seconds;
  cumulative_logprob = later.cumulative_logprob;
  finish_reason = later.finish_reason;
  stop_reason = std::move(later.stop_reason);
  has_end_token = later.has_end_token;
  error = std::move(later.error);
  is_request_at_fault = later.is_request_at_fault;
}

}  // namespace chaski
