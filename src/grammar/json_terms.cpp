#include "grammar/json_terms.h"

#include <algorithm>
#include <string>

#include "grammar/json_numbers.h"
#include "grammar/regex.h"
#include "text/utf8.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxIndent = 20;
// A free key differs from each listed key within so many bytes.
constexpr std::size_t kMaxSharedKeyBytes = 32;

Term string_character(Grammar& grammar) {
  const Term hex = grammar.one_of("0123456789abcdefABCDEF");
  // No surrogates: half a pair would be no character.
  const Term code =
      grammar.choice({grammar.sequence({grammar.one_of("0123456789abcefABCEF"), hex}),
                      grammar.sequence({grammar.one_of("dD"), grammar.range('0', '7')})});
  const Term escape = grammar.choice(
      {grammar.one_of(R"("\/bfnrt)"), grammar.sequence({grammar.literal("u"), code, hex, hex})});
  const Characters plain = all_but({{0, ' ' - 1}, {'"', '"'}, {'\\', '\\'}});
  return grammar.choice({CharacterTerms(grammar, false).any_of(plain),
                         grammar.sequence({grammar.literal("\\"), escape})});
}

int one_fewer(int count) {
  return count == kUnbounded ? count : std::max(count - 1, 0);
}

}  // namespace

JsonTerms::JsonTerms(Grammar& grammar)
    : grammar_(grammar),
      characters_(grammar, true),
      space_(grammar.optional(grammar.choice(
          {grammar.literal(" "),
           grammar.sequence(
               {grammar.literal("\n"), grammar.repeat(grammar.one_of(" \t"), 0, kMaxIndent)})}))),
      comma_(grammar.sequence({grammar.literal(","), space_})),
      character_(string_character(grammar)),
      any_value_(grammar.choice({})) {
  grammar.define(
      any_value_,
      grammar.choice({string(), add_number({}, false, grammar), grammar.literal("true"),
                      grammar.literal("false"), grammar.literal("null"),
                      array({}, any_value_, 0, kUnbounded), map(any_value_, 0, kUnbounded)}));
}

Term JsonTerms::string(int shortest, int longest) {
  return quoted(grammar_.repeat(character_, shortest, longest, true));
}

Term JsonTerms::quoted(Term text) {
  return grammar_.sequence({grammar_.literal("\""), text, grammar_.literal("\"")});
}

std::optional<Term> JsonTerms::string_matching(std::string_view pattern, int shortest,
                                               int longest) {
  std::vector<Term> choices;
  for (const Regex& regex : parse_regex(pattern, characters_, grammar_)) {
    if (regex.shortest < shortest || (longest != kUnbounded && regex.longest > longest))
      return std::nullopt;
    const int spare = longest == kUnbounded ? longest : longest - static_cast<int>(regex.longest);
    if (spare == 0 || (regex.at_start && regex.at_end)) {
      choices.push_back(regex.term);
    } else if (regex.at_start) {
      choices.push_back(
          grammar_.sequence({regex.term, grammar_.repeat(character_, 0, spare, true)}));
    } else {
      choices.push_back(grammar_.search(character_, regex.term, regex.at_end, spare));
    }
  }
  return quoted(grammar_.choice(choices));
}

Term JsonTerms::string_other_than(std::vector<std::string> taken) {
  std::ranges::sort(taken);
  return quoted(text_other_than(taken, 0, grammar_.repeat(character_, 0, kUnbounded, true)));
}

Term JsonTerms::text_other_than(std::span<const std::string> taken, std::size_t offset,
                                Term any_text) {
  const bool may_end = taken.empty() || taken[0].size() > offset;
  if (!may_end) taken = taken.subspan(1);
  std::vector<Term> choices;
  Characters shared;
  while (!taken.empty()) {
    const auto next_of = [&](const std::string& text) {
      return text::first_character(std::string_view(text).substr(offset));
    };
    const char32_t next = next_of(taken[0]);
    std::size_t count = 1;
    while (count < taken.size() && next_of(taken[count]) == next) ++count;
    shared.emplace_back(next, next);
    if (const std::size_t end = offset + text::character_length(taken[0][offset]);
        end < kMaxSharedKeyBytes)
      choices.push_back(grammar_.sequence({characters_.any_of({{next, next}}),
                                           text_other_than(taken.first(count), end, any_text)}));
    taken = taken.subspan(count);
  }
  choices.push_back(grammar_.sequence({characters_.any_of(all_but(shared)), any_text}));
  if (may_end) choices.push_back(grammar_.sequence({}));
  return grammar_.choice(choices);
}

Term JsonTerms::array(const std::vector<Term>& first, Term rest, int fewest, int most) {
  if (fewest > most) return grammar_.choice({});
  const int listed = std::min(std::max<int>(static_cast<int>(first.size()), 1), most);
  const auto item = [&](int index) { return index < std::ssize(first) ? first[index] : rest; };
  Term tail = grammar_.repeat(grammar_.sequence({comma_, rest}), std::max(fewest - listed, 0),
                              most == kUnbounded ? most : most - listed);
  for (int index = listed - 1; index > 0; --index)
    tail =
        grammar_.repeat(grammar_.sequence({comma_, item(index), tail}), index < fewest ? 1 : 0, 1);
  return enclosed('[', most == 0 ? grammar_.choice({}) : grammar_.sequence({item(0), tail}), ']',
                  fewest == 0);
}

Term JsonTerms::object(const std::vector<Member>& members, const Member& other, int max_others) {
  // Built from the back: `head` has at least one of the members so far, and `tail` a comma before
  // each.
  Term head = grammar_.choice({});
  Term tail = grammar_.sequence({});
  if (max_others > 0) {
    const Term pair = member(other.key, other.value);
    const Term more = grammar_.sequence({comma_, pair});
    head = grammar_.sequence({pair, grammar_.repeat(more, 0, one_fewer(max_others))});
    tail = grammar_.repeat(more, 0, max_others);
  }
  for (std::size_t left = members.size(); left > 0; --left) {
    const Member& one = members[left - 1];
    const Term pair = member(one.key, one.value);
    const Term opening = grammar_.sequence({pair, tail});
    head = one.is_required ? opening : grammar_.choice({opening, head});
    tail = grammar_.sequence(
        {grammar_.repeat(grammar_.sequence({comma_, pair}), one.is_required ? 1 : 0, 1), tail});
  }
  return enclosed('{', head, '}', std::ranges::none_of(members, &Member::is_required));
}

Term JsonTerms::map(Term value, int fewest, int most) {
  const Term pair = member(string(), value);
  const Term pairs = grammar_.sequence({pair, grammar_.repeat(grammar_.sequence({comma_, pair}),
                                                              one_fewer(fewest), one_fewer(most))});
  return enclosed('{', most == 0 ? grammar_.choice({}) : pairs, '}', fewest == 0);
}

Term JsonTerms::member(Term key, Term value) {
  return grammar_.sequence(
      {key, grammar_.literal(":"), grammar_.optional(grammar_.literal(" ")), value});
}

Term JsonTerms::enclosed(char open, Term inside, char close, bool may_be_empty) {
  return grammar_.sequence(
      {grammar_.range(open, open),
       grammar_.repeat(grammar_.sequence({space_, inside, space_}), may_be_empty ? 0 : 1, 1),
       grammar_.range(close, close)});
}

}  // namespace chaski::grammar
