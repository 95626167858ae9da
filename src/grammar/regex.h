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

/// A pattern's alternatives, grouped by their anchors. Refuses what a grammar cannot follow, such
/// as a look-ahead or a back-reference.
std::vector<Regex> parse_regex(std::string_view pattern, CharacterTerms& characters,
                               Grammar& grammar);

/// The texts that the whole pattern matches; with `in_json`, as a JSON string spells them.
Regex add_regex(std::string_view pattern, bool in_json, Grammar& grammar);

}  // namespace chaski::grammar
