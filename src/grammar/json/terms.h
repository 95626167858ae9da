#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "grammar/characters.h"
#include "grammar/grammar.h"
#include "grammar/regex.h"
#include "reply/syntax.h"

namespace chaski::grammar {

/// JSON's values, in its own syntax or in a family's notation for arguments. Numbers and white
/// space are bounded, so only strings and lists can run on.
class JsonTerms {
 public:
  /// How the values at one level of nesting are written. The defaults are JSON's.
  struct Spelling {
    std::string_view open = "{", comma = ",", close = "}";
    reply::Pattern key_start, key_end;          ///< with an end, keys are bare
    std::string_view string_start, string_end;  ///< with an end, strings have no escapes
    bool ends_every_value = false;              ///< `string_end` follows other values too
    bool pads_strings = false;                  ///< with a line break at each end, or none
    bool has_python_words = false;  ///< True, False, None and single quotes, beside JSON's
    bool sorts_keys = false;
  };

  struct Member {
    std::string key;
    Term value;
    bool is_required;
  };

  struct Matching {
    Term term;
    bool is_exact;  ///< or else it also takes strings that fail the pattern or the lengths
  };

  explicit JsonTerms(Grammar& grammar) : JsonTerms(grammar, {}, nullptr) {}
  /// Items and the values of members are spelled by `inner`, or else alike. It must outlive this.
  JsonTerms(Grammar& grammar, const Spelling& spelling, JsonTerms* inner);
  JsonTerms(const JsonTerms&) = delete;
  JsonTerms& operator=(const JsonTerms&) = delete;

  JsonTerms& inner() { return inner_; }
  bool has_string_keys() const { return spelling_.key_end.empty(); }

  // These give whole values.
  Term any_value() const { return any_value_; }
  Term constant(const nlohmann::ordered_json& value);
  /// A string with no escapes is held only to short lengths.
  Term string(int shortest = 0, int longest = kUnbounded);
  /// A string in which `pattern` is found. There is none if a grammar cannot follow the pattern.
  std::optional<Matching> string_matching(std::string_view pattern, int shortest, int longest);
  /// Makes a whole value of a number, an array or an object.
  Term framed(Term value);

  /// Its first items are `first`, and the others `rest`.
  Term array(const std::vector<Term>& first, Term rest, int fewest, int most);
  /// With some of a few `items`, in any order.
  Term array_of_distinct(const std::vector<Term>& items, int fewest, int most);
  /// With these members in this order, and then up to `max_others` like `other`.
  Term object(std::vector<Member> members, Term other, int max_others);
  /// With only members like this one.
  Term map(Term member, int fewest, int most);

  Term member(Term key, Term value);
  Term key(const std::string& text);
  /// A bare key is not kept from being one of `taken`.
  Term key_other_than(std::vector<std::string> taken);

 private:
  bool has_escapes() const { return spelling_.string_end.empty(); }
  Term quoted(Term text);
  Term escaped_literal(const std::string& text);
  Term word(std::string_view in_json, std::string_view in_python);
  std::optional<Term> fitted(const std::vector<Regex>& regexes, int shortest, int longest);
  Term enclosed(std::string_view open, Term inside, std::string_view close, bool may_be_empty);
  /// The rest of a text that is none of `taken`. They are sorted, and share `offset` bytes with it.
  Term text_other_than(std::span<const std::string> taken, std::size_t offset, Term any_text);

  Grammar& grammar_;
  const Spelling spelling_;
  JsonTerms& inner_;
  CharacterTerms escaped_, unescaped_;
  Term space_, comma_, between_members_, character_, single_quoted_;
  Term unescaped_string_ = 0, any_value_;
};

}  // namespace chaski::grammar
