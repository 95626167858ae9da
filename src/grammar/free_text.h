#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/grammar.h"
#include "reply/syntax.h"

// The text of a reply around its JSON: markers, and the free text between them.
namespace chaski::grammar {

/// To a grammar, a special token is this byte and then its spelling. No UTF-8 has the byte, so a
/// special token can stand only where a term asks for one.
inline constexpr char kBeforeSpecialToken = '\xFF';

/// The text, in which special tokens may stand for their spellings.
Term add_marker(std::string_view text, Grammar& grammar);
Term add_pattern(reply::Pattern pattern, Grammar& grammar);
Term add_patterns(const reply::Patterns& patterns, Grammar& grammar);

/// Any text, up to the first of some markers.
class FreeText {
 public:
  /// Each marker, and what follows it.
  using Exits = std::map<std::string, Term>;

  struct Allows {
    bool ending = false;          ///< before any marker
    bool special_tokens = false;  ///< other than the markers
  };

  FreeText(Grammar& grammar, Exits exits, Allows allows);

  /// `leading` are more exits, which count only after nothing but white space.
  Term start(const Exits& leading = {});

 private:
  Term after(std::string_view text);
  /// `edges` has the bytes that go on with a leading marker.
  void define(Term placeholder, const std::string& begun, std::map<char, Term> edges);

  Grammar& grammar_;
  const Exits exits_;
  const Allows allows_;
  /// By the longest start of a marker that the text so far ends with.
  std::map<std::string, Term> states_;
};

}  // namespace chaski::grammar
