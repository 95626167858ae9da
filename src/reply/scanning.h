#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "reply/syntax.h"

// Matching on text that has come only in part.
namespace chaski::reply {

enum class Match { No, NotYet, Yes };

/// What has come of a reply and is not yet read. A `take` removes what it matches, and only then.
struct Scanner {
  std::string_view rest;
  bool is_last;  ///< no more text follows

  /// What a match is when the text ends before it is decided.
  Match undecided() const { return is_last ? Match::No : Match::NotYet; }

  void skip_space();
  Match take_literal(std::string_view text);
  Match take(Pattern pattern);
  Match take_any(std::span<const Pattern> patterns);
  /// Takes the text up to `marker`, or up to an end that may yet become it.
  std::string_view take_until(std::string_view marker);
};

inline constexpr std::string_view kSpace = " \n\t\r";

constexpr bool is_space(char c) {
  return kSpace.find(c) != std::string_view::npos;
}

}  // namespace chaski::reply
