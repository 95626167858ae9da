#include "engine/reply_text.h"

#include <algorithm>
#include <utility>

namespace chaski::engine {

ReplyText::ReplyText(const text::Tokenizer* tokenizer, const Request& request)
    : sampling_(&request.sampling) {
  if (tokenizer != nullptr) {
    detokenizer_.emplace(*tokenizer, request.prompt, request.sampling.skip_special_tokens);
  }
}

const std::string* ReplyText::push(TokenId token, bool may_stop, std::string& text) {
  if (!detokenizer_) return nullptr;
  const std::size_t old_size = held_.size();
  held_ += detokenizer_->push(token);

  // The stop that is complete first wins, as it would if characters came one at a time.
  const std::string* winner = nullptr;
  std::size_t end = std::string::npos;
  for (const std::string& stop : sampling_->stop) {
    const std::size_t start = held_.find(stop, old_size - std::min(old_size, stop.size() - 1));
    if (!may_stop || start == std::string::npos || start + stop.size() >= end) continue;
    winner = &stop;
    end = start + stop.size();
  }
  if (winner != nullptr) {
    text.append(held_, 0, sampling_->include_stop_str_in_output ? end : end - winner->size());
    detokenizer_.reset();
    return winner;
  }
  const std::size_t certain = held_.size() - undecided_bytes();
  text.append(held_, 0, certain);
  held_.erase(0, certain);
  return nullptr;
}

std::string ReplyText::finish() {
  return detokenizer_ ? std::exchange(held_, {}) + detokenizer_->finish() : "";
}

std::size_t ReplyText::undecided_bytes() const {
  std::size_t longest = 0;
  for (const std::string_view stop : sampling_->stop) {
    for (std::size_t size = std::min(stop.size() - 1, held_.size()); size > longest; --size) {
      if (held_.ends_with(stop.substr(0, size))) longest = size;
    }
  }
  return longest;
}

}  // namespace chaski::engine
