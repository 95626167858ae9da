#include "tokenizer/algorithms/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.h"
#include "text/utf8.h"
#include "tokenizer/byte_spelling.h"

namespace chaski::tokenizer {
namespace {

constexpr std::size_t kMaxWordBytes = 1 << 30;  // positions in a word are ints
constexpr std::size_t kMaxRecentWords = 1 << 15;
constexpr std::size_t kTextBytesPerRecentWord = 16;

/// Where the next run of space markers starts, after the one that `text` may start with.
std::size_t next_marker_run(std::string_view text) {
  std::size_t from = 0;
  while (text.substr(from).starts_with(kSpaceMarker)) from += kSpaceMarker.size();
  return std::min(text.find(kSpaceMarker, from), text.size());
}

bool can_cut_at_space_markers(const Vocabulary& vocabulary, const BpeRules& rules) {
  if (rules.ignore_merges || !rules.unknown || !vocabulary.find_mergeable(kSpaceMarker)) {
    return false;
  }
  for (TokenId token = 0; token < vocabulary.size(); ++token) {
    const Vocabulary::Entry& entry = vocabulary[token];
    if (entry.mergeable && next_marker_run(entry.spelling) < entry.spelling.size()) return false;
  }
  return true;
}

/// Higher scores get lower ranks, and equal scores equal ones.
std::uint32_t rank_of(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score + 0.0F);  // the sum turns -0 into 0
  return score < 0 ? bits : 0x7FFFFFFF - bits;
}

}  // namespace

Bpe::Bpe(const Vocabulary& vocabulary, const BpeRules& rules)
    : vocabulary_(vocabulary),
      rules_(rules),
      cuts_at_space_markers_(can_cut_at_space_markers(vocabulary, rules)) {
  if (!rules.byte_fallback) return;
  for (int byte = 0; byte < 256; ++byte) byte_tokens_[byte] = vocabulary.find(byte_token(byte));
}

Bpe::Encoder::Encoder(const Bpe& bpe, std::size_t text_size, std::vector<TokenId>& tokens)
    : bpe_(bpe),
      tokens_(tokens),
      recent_(std::bit_ceil(std::min(text_size / kTextBytesPerRecentWord, kMaxRecentWords))) {}

void Bpe::Encoder::append(std::string_view word) {
  // SentencePiece takes a whole text as one word. Short words are much faster, and they repeat.
  while (!word.empty()) {
    const std::size_t cut = bpe_.cuts_at_space_markers_ ? next_marker_run(word) : word.size();
    append_or_repeat(word.substr(0, cut));
    word.remove_prefix(cut);
  }
}

void Bpe::Encoder::append_or_repeat(std::string_view word) {
  Recent& recent = recent_[std::hash<std::string_view>()(word) & (recent_.size() - 1)];
  if (recent.word == word) {
    for (std::size_t i = 0; i < recent.count; ++i) tokens_.push_back(tokens_[recent.first + i]);
    return;
  }
  recent.word = word;
  recent.first = tokens_.size();
  const auto whole =
      bpe_.rules_.ignore_merges ? bpe_.vocabulary_.find_mergeable(word) : std::nullopt;
  whole ? tokens_.push_back(*whole) : append_merged(word);
  recent.count = tokens_.size() - recent.first;
}

template <typename Emit>
void Bpe::Encoder::fall_back(std::string_view character, bool follows_unknown, Emit&& emit) const {
  const auto token_of = [&](unsigned char byte) { return bpe_.byte_tokens_[byte]; };
  if (std::ranges::all_of(character, [&](char byte) { return token_of(byte).has_value(); })) {
    for (const char byte : character) emit(*token_of(byte));
  } else if (bpe_.rules_.unknown && !(follows_unknown && bpe_.rules_.fuse_unknown)) {
    emit(*bpe_.rules_.unknown);
  }
}

void Bpe::Encoder::append_merged(std::string_view word) {
  make_symbols(word);
  const int count = static_cast<int>(symbols_.size());
  for (int left = 0; left < count; ++left) queue_merge(word, left);

  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_, std::greater());
    const std::uint32_t rank = queue_.back() >> 32;
    const int position = static_cast<int>(queue_.back() & 0xFFFFFFFF);
    queue_.pop_back();
    Symbol& left = symbols_[position];
    if (left.with_next.rank != rank) continue;  // one of the pair has since merged otherwise

    Symbol& right = symbols_[left.next];
    left.token = left.with_next.result;
    left.end = right.end;
    left.next = right.next;
    right.with_next = {};
    if (left.next < count) symbols_[left.next].previous = position;
    queue_merge(word, position);
    if (left.previous >= 0) queue_merge(word, left.previous);
  }

  const std::size_t first = tokens_.size();
  for (int position = 0; position < count; position = symbols_[position].next) {
    const Symbol& symbol = symbols_[position];
    if (symbol.token >= 0) {
      tokens_.push_back(symbol.token);
      continue;
    }
    fall_back(word.substr(symbol.begin, symbol.end - symbol.begin),
              tokens_.size() > first && tokens_.back() == bpe_.rules_.unknown,
              [&](TokenId token) { tokens_.push_back(token); });
  }
}

void Bpe::Encoder::make_symbols(std::string_view word) {
  if (word.size() > kMaxWordBytes) fail("the text has a word of more than 1 GiB; split it");
  symbols_.clear();
  for (int begin = 0, end = 0; begin < std::ssize(word); begin = end) {
    const std::string_view character = word.substr(begin, text::character_length(word[begin]));
    end = begin + static_cast<int>(character.size());
    const auto add = [&](TokenId token) {
      const int position = static_cast<int>(symbols_.size());
      symbols_.push_back({token, begin, end, position - 1, position + 1, {}});
    };
    const std::optional<TokenId> token = bpe_.vocabulary_.find_mergeable(character);
    // Merging by spelling can use a character that is no token itself, so it falls back last.
    if (token || !bpe_.rules_.merges) {
      add(token.value_or(-1));
    } else {
      fall_back(character, !symbols_.empty() && symbols_.back().token == bpe_.rules_.unknown, add);
    }
  }
}

void Bpe::Encoder::queue_merge(std::string_view word, int left) {
  Symbol& symbol = symbols_[left];
  symbol.with_next = {};
  if (symbol.next == std::ssize(symbols_)) return;
  const Symbol& next = symbols_[symbol.next];
  if (bpe_.rules_.merges) {
    symbol.with_next = bpe_.rules_.merges->find(symbol.token, next.token);
  } else if (const auto joined = bpe_.vocabulary_.find_mergeable(
                 word.substr(symbol.begin, next.end - symbol.begin))) {
    symbol.with_next = {rank_of(bpe_.vocabulary_[*joined].score), *joined};
  }
  if (symbol.with_next.rank == Merge::kNever) return;
  queue_.push_back(std::uint64_t{symbol.with_next.rank} << 32 | left);
  std::ranges::push_heap(queue_, std::greater());
}

}  // namespace chaski::tokenizer
