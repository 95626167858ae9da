#include "engine/decoding/reply_text.h"

#include <algorithm>
#include <iterator>
#include <string_view>

namespace chaski::engine {
namespace {

// A marker is 0xFF and then a token's id in base 7, written with the bytes from 0xF8 up.
constexpr unsigned char kMarkerZero = 0xF8;
constexpr int kMarkerBase = 7;
constexpr int kMarkerDigits = 9;

void append_unmarked(std::string_view bytes, std::string& text) {
  std::ranges::copy_if(bytes, std::back_inserter(text),
                       [](unsigned char byte) { return byte < kMarkerZero; });
}

}  // namespace

std::string ReplyText::marker_of(TokenId token) {
  std::string marker = "\xFF";
  for (int digit = 0; digit < kMarkerDigits; ++digit, token /= kMarkerBase)
    marker += static_cast<char>(kMarkerZero + token % kMarkerBase);
  return marker;
}

ReplyText::ReplyText(const tokenizer::Tokenizer* tokenizer, const PreparedRequest& request)
    : sampling_(request.prepared.get()) {
  if (tokenizer != nullptr) {
    detokenizer_.emplace(*tokenizer, request.prompt, request.sampling().skip_special_tokens);
  }
}

const std::string* ReplyText::push(TokenId token, bool may_stop, std::string& text) {
  if (!detokenizer_) return nullptr;
  const std::size_t old_size = held_.size();
  held_ += detokenizer_->push(token, std::ranges::binary_search(sampling_->markers, token));
  if (std::ranges::binary_search(sampling_->special_tokens_in_stops, token))
    held_ += marker_of(token);

  // The stop that is complete first wins, as it would if characters came one at a time.
  const StopPattern* winner = nullptr;
  std::size_t end = std::string::npos;
  for (const StopPattern& pattern : sampling_->stops) {
    const std::string& bytes = pattern.bytes;
    const std::size_t start = held_.find(bytes, old_size - std::min(old_size, bytes.size() - 1));
    if (!may_stop || start == std::string::npos || start + bytes.size() >= end) continue;
    winner = &pattern;
    end = start + bytes.size();
  }
  if (winner != nullptr) {
    if (!sampling_->params.include_stop_str_in_output) end -= winner->bytes.size();
    append_unmarked(std::string_view(held_).substr(0, end), text);
    detokenizer_.reset();
    return &winner->stop;
  }
  const std::size_t certain = held_.size() - undecided_bytes();
  append_unmarked(std::string_view(held_).substr(0, certain), text);
  held_.erase(0, certain);
  return nullptr;
}

std::string ReplyText::finish() {
  if (!detokenizer_) return "";
  std::string text;
  append_unmarked(held_, text);
  held_.clear();
  return text + detokenizer_->finish();
}

std::size_t ReplyText::undecided_bytes() const {
  std::size_t longest = 0;
  for (const StopPattern& pattern : sampling_->stops) {
    const std::string_view bytes = pattern.bytes;
    for (std::size_t size = std::min(bytes.size() - 1, held_.size()); size > longest; --size) {
      if (held_.ends_with(bytes.substr(0, size))) longest = size;
    }
  }
  return longest;
}

}  // namespace chaski::engine
