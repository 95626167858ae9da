#pragma once

#include <string_view>
#include <vector>

#include "grammar/characters.h"
#include "grammar/grammar.h"

namespace chaski::grammar {

/// The texts that some alternatives of a pattern match, and the anchors that those have.
struct Regex {
  Term term;
  double shortest, longest;  ///< in characters
  bool at_start = false, at_end = false;
};

/// How a schema's pattern may be changed, and what parsing it found.
struct RegexFitting {
  /// Each repeat of a varying count gets so many more turns at least, and at most.
  int min_more_turns = 0, max_more_turns = kUnbounded;
  int varying_repeats = 0;
  bool has_skipped_look_around = false;  ///< so the term matches more than the pattern
};

/// A pattern's alternatives, grouped by their anchors. Refuses what a grammar cannot follow, such
/// as a back-reference, and without a `fitting` a look-around.
std::vector<Regex> parse_regex(std::string_view pattern, CharacterTerms& characters,
                               Grammar& grammar, RegexFitting* fitting = nullptr);

/// The texts that the whole pattern matches; with `in_json`, as a JSON string spells them.
Regex add_regex(std::string_view pattern, bool in_json, Grammar& grammar);

}  // namespace chaski::grammar
