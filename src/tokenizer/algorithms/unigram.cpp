#include "tokenizer/algorithms/unigram.h"

#include <algorithm>
#include <ranges>

#include "text/utf8.h"
#include "tokenizer/byte_spelling.h"

namespace chaski::tokenizer {
namespace {

/// The last token of the best way to encode a word up to some byte.
struct BestPath {
  double score = 0;
  TokenId token = -1;
  int length = 0;
};

/// Viterbi's algorithm. Of two ways with one score, that with the longer last token wins.
std::vector<BestPath> best_paths(const Unigram& unigram, const Vocabulary& vocabulary,
                                 std::string_view word) {
  std::vector<BestPath> paths(word.size() + 1);
  for (std::size_t start = 0; start < word.size(); start += text::character_length(word[start])) {
    const std::size_t one = text::character_length(word[start]);
    const std::size_t most = std::min(word.size() - start, std::max(one, unigram.longest_token));
    for (std::size_t length = one; length <= most; ++length) {
      if (start + length < word.size() && text::is_continuation(word[start + length])) continue;
      const std::optional<TokenId> token = vocabulary.find_mergeable(word.substr(start, length));
      if (!token && length > one) continue;
      const double score =
          paths[start].score + (token ? vocabulary[*token].score : unigram.unknown_score);
      BestPath& best = paths[start + length];
      if (best.token < 0 || score > best.score)
        best = {score, token.value_or(unigram.unknown), static_cast<int>(length)};
    }
  }
  return paths;
}

/// Appends a token for each byte, from the last to the first. It returns false, and appends none,
/// if the vocabulary lacks one.
bool append_bytes_backwards(const Vocabulary& vocabulary, std::string_view bytes,
                            std::vector<TokenId>& tokens) {
  const std::size_t before = tokens.size();
  for (const char byte : std::views::reverse(bytes)) {
    const std::optional<TokenId> token = vocabulary.find(byte_token(byte));
    if (!token) {
      tokens.resize(before);
      return false;
    }
    tokens.push_back(*token);
  }
  return true;
}

}  // namespace

void Unigram::append(const Vocabulary& vocabulary, std::string_view word,
                     std::vector<TokenId>& tokens) const {
  const std::vector<BestPath> paths = best_paths(*this, vocabulary, word);
  const std::ptrdiff_t first = std::ssize(tokens);
  for (std::size_t end = word.size(); end > 0;) {
    const TokenId token = paths[end].token;
    std::size_t start = end - paths[end].length;
    while (token == unknown && start > 0 && paths[start].token == unknown)
      start -= paths[start].length;
    if (token != unknown || !byte_fallback ||
        !append_bytes_backwards(vocabulary, word.substr(start, end - start), tokens))
      tokens.push_back(token);
    end = start;
  }
  std::reverse(tokens.begin() + first, tokens.end());
}

}  // namespace chaski::tokenizer
