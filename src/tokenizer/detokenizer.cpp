#include "tokenizer/detokenizer.h"

#include "text/utf8.h"

namespace chaski::tokenizer {
namespace {

constexpr std::size_t kLongestUnfinishedCharacter = 3;

}  // namespace

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                         bool skip_special)
    : tokenizer_(&tokenizer), skip_special_(skip_special) {
  // A prompt given as ids can end inside a character, which the reply then completes.
  for (auto token = prompt.rbegin();
       token != prompt.rend() && unfinished_.size() < kLongestUnfinishedCharacter; ++token) {
    unfinished_.insert(0, bytes_of(*token));
  }
  at_start_ = unfinished_.empty();
  text::take_characters(unfinished_);
}

std::string Detokenizer::push(TokenId token, bool is_shown) {
  std::string_view bytes = is_shown ? tokenizer_->bytes_of(token) : bytes_of(token);
  if (bytes.empty()) return {};
  if (at_start_ && bytes[0] == ' ' && tokenizer_->strips_leading_space()) bytes.remove_prefix(1);
  at_start_ = false;
  unfinished_ += bytes;
  return text::take_characters(unfinished_);
}

std::string Detokenizer::finish() {
  if (unfinished_.empty()) return {};
  unfinished_.clear();
  return std::string(text::kReplacementCharacter);
}

std::string_view Detokenizer::bytes_of(TokenId token) const {
  return skip_special_ && tokenizer_->is_special(token) ? "" : tokenizer_->bytes_of(token);
}

}  // namespace chaski::tokenizer
