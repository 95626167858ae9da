#include "tokenizer/algorithms/word_piece.h"

#include "text/python_strings.h"
#include "text/utf8.h"

namespace chaski::tokenizer {

void WordPiece::append(const Vocabulary& vocabulary, std::string_view word,
                       std::vector<TokenId>& tokens) const {
  if (text::count_characters(word) > max_characters) return tokens.push_back(unknown);
  const std::size_t first = tokens.size();
  for (std::string spelling; !word.empty(); spelling = prefix) {
    const std::size_t start = spelling.size();
    spelling += word.substr(0, longest_token);
    std::optional<TokenId> token;
    for (; spelling.size() > start; spelling.pop_back()) {
      const std::size_t end = spelling.size() - start;
      if (end == word.size() || !text::is_continuation(word[end]))
        token = vocabulary.find_mergeable(spelling);
      if (token) break;
    }
    if (!token) {
      tokens.resize(first);
      return tokens.push_back(unknown);
    }
    tokens.push_back(*token);
    word.remove_prefix(spelling.size() - start);
  }
}

}  // namespace chaski::tokenizer
