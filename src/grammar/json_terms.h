#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/characters.h"
#include "grammar/grammar.h"

namespace chaski::grammar {

/// JSON's own syntax. Numbers and white space are bounded, so only strings and lists can run on.
class JsonTerms {
 public:
  struct Member {
    Term key, value;
    bool is_required;
  };

  explicit JsonTerms(Grammar& grammar);

  Term any_value() const { return any_value_; }
  Term string(int shortest = 0, int longest = kUnbounded);
  /// A string in which `pattern` is found. There is none if the pattern's own matches may have
  /// lengths outside the bounds.
  std::optional<Term> string_matching(std::string_view pattern, int shortest, int longest);
  /// A string that is none of `taken`.
  Term string_other_than(std::vector<std::string> taken);
  /// Its first items are `first`, and the others `rest`.
  Term array(const std::vector<Term>& first, Term rest, int fewest, int most);
  /// With these members in this order, and then up to `max_others` like `other`.
  Term object(const std::vector<Member>& members, const Member& other = {}, int max_others = 0);
  /// With any keys.
  Term map(Term value, int fewest, int most);

 private:
  Term quoted(Term text);
  Term member(Term key, Term value);
  Term enclosed(char open, Term inside, char close, bool may_be_empty);
  /// The rest of a text that is none of `taken`. They are sorted, and share `offset` bytes with it.
  Term text_other_than(std::span<const std::string> taken, std::size_t offset, Term any_text);

  Grammar& grammar_;
  CharacterTerms characters_;
  Term space_, comma_, character_, any_value_;
};

}  // namespace chaski::grammar
