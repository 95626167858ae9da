#include "reply/scanning.h"

#include <algorithm>
#include <cctype>

namespace chaski::reply {

void Scanner::skip_space() {
  rest.remove_prefix(std::min(rest.find_first_not_of(kSpace), rest.size()));
}

Match Scanner::take_literal(std::string_view text) {
  if (!rest.starts_with(text)) return text.starts_with(rest) ? undecided() : Match::No;
  rest.remove_prefix(text.size());
  return Match::Yes;
}

Match Scanner::take(Pattern pattern) {
  Scanner ahead = *this;
  for (const char wanted : pattern) {
    if (is_gap(wanted)) {
      ahead.skip_space();
    } else if (wanted == kCallId) {
      while (!ahead.rest.empty() && std::isalnum(static_cast<unsigned char>(ahead.rest[0])) != 0)
        ahead.rest.remove_prefix(1);
    } else if (const Match match = ahead.take_literal({&wanted, 1}); match != Match::Yes) {
      return match;
    }
  }
  *this = ahead;
  return Match::Yes;
}

Match Scanner::take_any(std::span<const Pattern> patterns) {
  for (const Pattern pattern : patterns) {
    if (const Match match = take(pattern); match != Match::No) return match;
  }
  return Match::No;
}

std::string_view Scanner::take_until(std::string_view marker) {
  std::size_t end = rest.find(marker[0]);
  while (end < rest.size() && Scanner{rest.substr(end), is_last}.take_literal(marker) == Match::No)
    end = rest.find(marker[0], end + 1);
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(taken.size());
  return taken;
}

}  // namespace chaski::reply
