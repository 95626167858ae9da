#include "grammar/json/terms.h"

#include <algorithm>
#include <bit>
#include <string>

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "chaski/error.h"
#include "grammar/free_text.h"
#include "grammar/json/numbers.h"
#include "text/utf8.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxIndent = 20;
// A free key differs from each listed key within so many bytes.
constexpr std::size_t kMaxSharedKeyBytes = 32;
// Each count of a text with no escapes has a mask of its own, which takes a walk of the vocabulary.
constexpr int kMaxCountedUnescaped = 64;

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

/// As Python writes a string. The grammar takes it only for strings that have no rules.
Term single_quoted_string(Grammar& grammar) {
  const Characters plain = all_but({{0, ' ' - 1}, {'\'', '\''}, {'\\', '\\'}});
  const Term character =
      grammar.choice({CharacterTerms(grammar, false).any_of(plain),
                      grammar.sequence({grammar.literal("\\"), grammar.one_of(R"('"\nrt)")})});
  const Term quote = grammar.literal("'");
  return grammar.sequence({quote, grammar.repeat(character, 0, kUnbounded), quote});
}

int one_fewer(int count) {
  return count == kUnbounded ? count : std::max(count - 1, 0);
}

}  // namespace

JsonTerms::JsonTerms(Grammar& grammar, const Spelling& spelling, JsonTerms* inner)
    : grammar_(grammar),
      spelling_(spelling),
      inner_(inner != nullptr ? *inner : *this),
      escaped_(grammar, true),
      unescaped_(grammar, false),
      space_(grammar.optional(grammar.choice(
          {grammar.literal(" "),
           grammar.sequence(
               {grammar.literal("\n"), grammar.repeat(grammar.one_of(" \t"), 0, kMaxIndent)})}))),
      comma_(grammar.sequence({grammar.literal(","), space_})),
      between_members_(spelling.comma.empty() ? grammar.sequence({}) : comma_),
      character_(string_character(grammar)),
      single_quoted_(spelling.has_python_words ? single_quoted_string(grammar)
                                               : grammar.choice({})),
      any_value_(grammar.choice({})) {
  if (!has_escapes()) {
    FreeText text(grammar, {{std::string(spelling.string_end), grammar.sequence({})}}, {});
    unescaped_string_ =
        grammar.sequence({add_marker(spelling.string_start, grammar), text.start()});
  }
  const Term item = inner_.any_value();
  const Term others =
      grammar.choice({add_number({}, false, grammar), array({}, item, 0, kUnbounded),
                      map(member(key_other_than({}), item), 0, kUnbounded)});
  grammar.define(any_value_, grammar.choice({string(), framed(others), constant(true),
                                             constant(false), constant(nullptr)}));
}

Term JsonTerms::framed(Term value) {
  if (!spelling_.ends_every_value) return value;
  return grammar_.sequence({space_, value, space_, add_marker(spelling_.string_end, grammar_)});
}

Term JsonTerms::word(std::string_view in_json, std::string_view in_python) {
  const Term usual = grammar_.literal(in_json);
  return framed(spelling_.has_python_words ? grammar_.choice({usual, grammar_.literal(in_python)})
                                           : usual);
}

Term JsonTerms::constant(const nlohmann::ordered_json& value) {
  if (value.is_null()) return word("null", "None");
  if (value.is_boolean()) return value.get<bool>() ? word("true", "True") : word("false", "False");
  if (value.is_string() && !has_escapes())
    return quoted(grammar_.literal(value.get_ref<const std::string&>()));
  if (value.is_string()) return escaped_literal(value.get_ref<const std::string&>());
  if (!value.is_structured()) return framed(grammar_.literal(value.dump()));
  std::vector<Term> items;
  std::vector<Member> members;
  for (const auto& [name, part] : value.items())
    members.push_back({name, items.emplace_back(inner_.constant(part)), true});
  const int size = static_cast<int>(items.size());
  const Term nothing = grammar_.choice({});
  return framed(value.is_array() ? array(items, nothing, size, size)
                                 : object(std::move(members), nothing, 0));
}

Term JsonTerms::string(int shortest, int longest) {
  if (has_escapes()) {
    const Term usual = quoted(grammar_.repeat(character_, shortest, longest, true));
    const bool is_any = spelling_.has_python_words && shortest == 0 && longest == kUnbounded;
    return is_any ? grammar_.choice({usual, single_quoted_}) : usual;
  }
  if (longest > kMaxCountedUnescaped) return unescaped_string_;
  // Counting could not tell the text from the marker that ends it, if they started alike.
  const char32_t first = text::first_character(spelling_.string_end);
  return quoted(grammar_.repeat(unescaped_.any_of(all_but({{first, first}})), shortest, longest));
}

Term JsonTerms::quoted(Term text) {
  if (has_escapes())
    return grammar_.sequence({grammar_.literal("\""), text, grammar_.literal("\"")});
  const Term padding = grammar_.literal(spelling_.pads_strings ? "\n" : "");
  return grammar_.sequence({add_marker(spelling_.string_start, grammar_), padding, text, padding,
                            add_marker(spelling_.string_end, grammar_)});
}

/// There is no term if the matches may have lengths outside the bounds.
std::optional<Term> JsonTerms::fitted(const std::vector<Regex>& regexes, int shortest,
                                      int longest) {
  std::vector<Term> choices;
  for (const Regex& regex : regexes) {
    if (regex.shortest < shortest || (longest != kUnbounded && regex.longest > longest))
      return std::nullopt;
    const int spare = longest == kUnbounded ? longest : longest - static_cast<int>(regex.longest);
    if (spare == 0 || (regex.at_start && regex.at_end)) {
      choices.push_back(regex.term);
    } else if (!has_escapes()) {
      return std::nullopt;
    } else if (regex.at_start) {
      choices.push_back(
          grammar_.sequence({regex.term, grammar_.repeat(character_, 0, spare, true)}));
    } else {
      choices.push_back(grammar_.search(character_, regex.term, regex.at_end, spare));
    }
  }
  return quoted(grammar_.choice(choices));
}

std::optional<JsonTerms::Matching> JsonTerms::string_matching(std::string_view pattern,
                                                              int shortest, int longest) {
  CharacterTerms& characters = has_escapes() ? escaped_ : unescaped_;
  RegexFitting found;
  std::vector<Regex> regexes;
  try {
    regexes = parse_regex(pattern, characters, grammar_, &found);
  } catch (const Error&) {
    return std::nullopt;
  }
  std::optional<Term> term = fitted(regexes, shortest, longest);
  // Where one repeat makes all the difference in length, its count can keep the bounds.
  const Regex& only = regexes[0];
  if (!term && found.varying_repeats == 1 && regexes.size() == 1 && only.at_start && only.at_end &&
      only.shortest <= longest) {
    const int least = static_cast<int>(only.shortest);
    RegexFitting bounded{std::max(shortest - least, 0),
                         longest == kUnbounded ? longest : longest - least};
    term = fitted(parse_regex(pattern, characters, grammar_, &bounded), shortest, longest);
  }
  if (term) return Matching{*term, !found.has_skipped_look_around};
  // Text around a match would run past the string's length more often than not.
  const auto is_endless = [](const Regex& regex) { return !regex.at_start || !regex.at_end; };
  if (longest != kUnbounded && std::ranges::any_of(regexes, is_endless)) return std::nullopt;
  term = fitted(regexes, 0, kUnbounded);
  if (!term) return std::nullopt;
  return Matching{*term, false};
}

Term JsonTerms::key(const std::string& text) {
  return has_string_keys() ? escaped_literal(text) : grammar_.literal(text);
}

Term JsonTerms::escaped_literal(const std::string& text) {
  const std::string json = nlohmann::json(text).dump();
  if (!spelling_.has_python_words || json.find_first_of("'\\") != std::string::npos)
    return grammar_.literal(json);
  return grammar_.choice({grammar_.literal(json), grammar_.literal("'" + text + "'")});
}

Term JsonTerms::key_other_than(std::vector<std::string> taken) {
  if (!has_string_keys()) {
    const Characters in_key = {{'$', '$'}, {'-', '9'}, {'@', 'Z'},
                               {'_', '_'}, {'a', 'z'}, {0xC0, kLastCharacter}};
    return grammar_.repeat(unescaped_.any_of(in_key), 1, kMaxCountedUnescaped);
  }
  std::ranges::sort(taken);
  const Term any_text = grammar_.repeat(character_, 0, kUnbounded, true);
  const Term quote = grammar_.literal("\"");
  if (taken.empty())
    return grammar_.choice({grammar_.sequence({quote, any_text, quote}), single_quoted_});
  return grammar_.sequence({quote, text_other_than(taken, 0, any_text), quote});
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
      choices.push_back(grammar_.sequence(
          {escaped_.any_of({{next, next}}), text_other_than(taken.first(count), end, any_text)}));
    taken = taken.subspan(count);
  }
  choices.push_back(grammar_.sequence({escaped_.any_of(all_but(shared)), any_text}));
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
  return enclosed("[", most == 0 ? grammar_.choice({}) : grammar_.sequence({item(0), tail}), "]",
                  fewest == 0);
}

Term JsonTerms::array_of_distinct(const std::vector<Term>& items, int fewest, int most) {
  // What may follow each set of items, which has a bit for each. Larger sets come first.
  std::vector<Term> after(std::size_t{1} << items.size());
  for (std::size_t used = after.size(); used-- > 0;) {
    std::vector<Term> choices;
    const int count = std::popcount(used);
    for (std::size_t index = 0; index < items.size() && count < most; ++index) {
      const std::size_t more = used | std::size_t{1} << index;
      if (more != used) choices.push_back(grammar_.sequence({items[index], after[more]}));
    }
    after[used] = grammar_.choice(choices);
    if (used > 0)
      after[used] =
          grammar_.repeat(grammar_.sequence({comma_, after[used]}), count < fewest ? 1 : 0, 1);
  }
  return enclosed("[", after[0], "]", fewest == 0);
}

Term JsonTerms::object(std::vector<Member> members, Term other, int max_others) {
  if (spelling_.sorts_keys)
    std::ranges::stable_sort(members, {}, [](const Member& one) { return to_lower(one.key); });
  // Built from the back: `head` has at least one of the members so far, and `tail` a comma before
  // each.
  Term head = grammar_.choice({});
  Term tail = grammar_.sequence({});
  if (max_others > 0) {
    const Term more = grammar_.sequence({between_members_, other});
    head = grammar_.sequence({other, grammar_.repeat(more, 0, one_fewer(max_others))});
    tail = grammar_.repeat(more, 0, max_others);
  }
  for (std::size_t left = members.size(); left > 0; --left) {
    const Member& one = members[left - 1];
    const Term pair = member(key(one.key), one.value);
    const Term opening = grammar_.sequence({pair, tail});
    head = one.is_required ? opening : grammar_.choice({opening, head});
    tail = grammar_.sequence(
        {grammar_.repeat(grammar_.sequence({between_members_, pair}), one.is_required ? 1 : 0, 1),
         tail});
  }
  return enclosed(spelling_.open, head, spelling_.close,
                  std::ranges::none_of(members, &Member::is_required));
}

Term JsonTerms::map(Term member, int fewest, int most) {
  const Term members =
      grammar_.sequence({member, grammar_.repeat(grammar_.sequence({between_members_, member}),
                                                 one_fewer(fewest), one_fewer(most))});
  return enclosed(spelling_.open, most == 0 ? grammar_.choice({}) : members, spelling_.close,
                  fewest == 0);
}

Term JsonTerms::member(Term key, Term value) {
  if (!has_string_keys()) {
    return grammar_.sequence({add_pattern(spelling_.key_start, grammar_), key,
                              add_pattern(spelling_.key_end, grammar_), value});
  }
  return grammar_.sequence(
      {key, grammar_.literal(":"), grammar_.optional(grammar_.literal(" ")), value});
}

Term JsonTerms::enclosed(std::string_view open, Term inside, std::string_view close,
                         bool may_be_empty) {
  const Term spaced = close.empty() ? inside : grammar_.sequence({space_, inside, space_});
  return grammar_.sequence({grammar_.literal(open),
                            grammar_.repeat(spaced, may_be_empty ? 0 : 1, 1),
                            grammar_.literal(close)});
}

}  // namespace chaski::grammar
