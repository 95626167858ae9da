#include "eval/windows.h"

#include <algorithm>

#include "base/error.h"

namespace chaski::eval {

Windows cut_windows(const std::string& text, const text::Tokenizer& tokenizer, int size,
                    const TextOptions& options) {
  const std::vector<TokenId> tokens = tokenizer.encode(text, {.parse_special = false});
  const std::vector<TokenId>& start = tokenizer.start_tokens();
  Windows windows{.first_scored =
                      std::max<int>(std::ssize(start), options.second_half ? size / 2 + 1 : 1)};
  if (windows.first_scored >= size)
    fail("--max-model-len {} leaves no token to score; raise it", size);

  const int fewest = options.second_half ? size : windows.first_scored + 1;
  for (auto next = tokens.begin();
       tokens.end() - next >= fewest && std::ssize(windows.tokens) != options.chunks;) {
    std::vector<TokenId>& window = windows.tokens.emplace_back(
        next, next + std::min<std::ptrdiff_t>(size, tokens.end() - next));
    std::ranges::copy(start, window.begin());
    next += std::ssize(window);
  }
  if (windows.tokens.empty())
    fail("{} has {} tokens, and at least {} are needed", options.file, tokens.size(), fewest);
  return windows;
}

}  // namespace chaski::eval
