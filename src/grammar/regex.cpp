#include "grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "grammar/characters.h"
#include "text/utf8.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxDepth = 100;

/// At most one Regex for each pair of anchors.
using Alternatives = std::vector<Regex>;

/// Engines disagree on what these take beyond ASCII, so a class has what they all agree on: `\d`
/// is an ASCII digit, and `\D` or `[^\d]` is a digit to none of them.
std::optional<Characters> class_named(char32_t letter, bool is_negated) {
  const Characters digits = {{'0', '9'}};
  const Characters word = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  const Characters spaces = {{'\t', '\r'}, {' ', ' '}};
  const Characters any_spaces = {{'\t', '\r'},     {0x1C, ' '},      {0x85, 0x85},
                                 {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                                 {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                                 {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  const char32_t small = letter | 0x20;
  if (small != 'd' && small != 'w' && small != 's') return std::nullopt;
  const bool is_capital = letter != small;
  Characters members = small == 'd' ? digits : small == 'w' ? word : spaces;
  if (is_capital != is_negated)
    members = small == 'd'   ? unicode_digits()
              : small == 'w' ? unicode_word_characters()
                             : any_spaces;
  return is_capital ? all_but(members) : members;
}

/// Joins the regexes that have the same anchors.
Alternatives grouped(const std::vector<Regex>& regexes, Grammar& grammar) {
  Alternatives groups;
  for (const int anchors : {0, 1, 2, 3}) {
    Regex all{0, HUGE_VAL, 0, anchors % 2 == 1, anchors >= 2};
    std::vector<Term> terms;
    for (const Regex& one : regexes) {
      if (one.at_start != all.at_start || one.at_end != all.at_end) continue;
      terms.push_back(one.term);
      all.shortest = std::min(all.shortest, one.shortest);
      all.longest = std::max(all.longest, one.longest);
    }
    if (terms.empty()) continue;
    all.term = grammar.choice(terms);
    groups.push_back(all);
  }
  return groups;
}

bool has_anchor(const Alternatives& regexes) {
  return regexes.size() > 1 || regexes[0].at_start || regexes[0].at_end;
}

class Parser {
 public:
  Parser(std::string_view pattern, CharacterTerms& characters, Grammar& grammar,
         RegexFitting* fitting)
      : pattern_(pattern),
        rest_(pattern),
        characters_(characters),
        grammar_(grammar),
        fitting_(fitting) {}

  Alternatives whole() {
    grammar_.spend(4 * pattern_.size());
    if (text::find_invalid_utf8(pattern_)) refuse("is not UTF-8");
    Alternatives regexes = alternatives(0);
    if (!rest_.empty()) refuse("has a ) with no (");
    return regexes;
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail("the pattern \"{:.60}\" {}, near byte {}", pattern_, problem,
         pattern_.size() - rest_.size());
  }

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) refuse("ends too soon");
    const char32_t character = text::first_character(rest_);
    rest_.remove_prefix(text::character_length(rest_[0]));
    return character;
  }

  std::optional<int> take_number(int base = 10, std::size_t digits = std::string_view::npos) {
    const std::string_view text = rest_.substr(0, digits);
    int number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    if (error == std::errc::invalid_argument) return std::nullopt;
    if (error != std::errc() || number < 0 || (base == 16 && end != text.begin() + digits))
      refuse("has a bad number");
    rest_.remove_prefix(end - text.begin());
    return number;
  }

  bool ends_branch() const { return rest_.empty() || rest_[0] == '|' || rest_[0] == ')'; }

  Alternatives alternatives(int depth) {
    if (depth > kMaxDepth) refuse(fmt::format("nests more than {} groups", kMaxDepth));
    std::vector<Regex> all;
    do {
      for (const Regex& one : branch(depth)) all.push_back(one);
    } while (take("|"));
    return grouped(all, grammar_);
  }

  Alternatives branch(int depth) {
    Alternatives all;
    // The parts since the last anchor, which make one sequence.
    std::vector<Term> parts;
    Regex run{};
    const auto end_run = [&] {
      run.term = grammar_.sequence(std::exchange(parts, {}));
      all = joined(all, {std::exchange(run, {})});
    };
    while (!ends_branch()) {
      const Alternatives next = repeated(atom(depth));
      if (has_anchor(next)) {
        if (!parts.empty()) end_run();
        all = joined(all, next);
      } else {
        parts.push_back(next[0].term);
        run = {0, run.shortest + next[0].shortest, run.longest + next[0].longest};
      }
    }
    if (!parts.empty() || all.empty()) end_run();
    return all;
  }

  /// Each of `heads`, if there are any, followed by each of `tails`.
  Alternatives joined(const Alternatives& heads, const Alternatives& tails) {
    if (heads.empty()) return tails;
    std::vector<Regex> all;
    for (const Regex& head : heads) {
      for (const Regex& tail : tails) {
        if ((tail.at_start && head.longest > 0) || (head.at_end && tail.longest > 0))
          refuse("has an anchor inside it, which is not supported");
        const Term term = head.term == empty_   ? tail.term
                          : tail.term == empty_ ? head.term
                                                : grammar_.sequence({head.term, tail.term});
        all.push_back({term, head.shortest + tail.shortest, head.longest + tail.longest,
                       head.at_start || tail.at_start, head.at_end || tail.at_end});
      }
    }
    return grouped(all, grammar_);
  }

  Alternatives repeated(Alternatives regexes) {
    int least = 0, most = kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (take("{")) {
      const std::optional<int> first = take_number();
      const bool is_range = take(",");
      least = first.value_or(0);
      most = is_range ? take_number().value_or(kUnbounded) : least;
      if (!take("}") || (!first && !is_range) || least > most)
        refuse("has a bad count in { }; a brace is \\{");
    } else if (!take("*")) {
      return regexes;
    }
    take("?");  // Laziness changes no whole match.
    if (has_anchor(regexes)) {
      if (most != 1) refuse("repeats an anchor, which is not supported");
      if (least == 0) regexes.push_back({empty_, 0, 0});
      return grouped(regexes, grammar_);
    }
    if (fitting_ != nullptr && least < most) {
      ++fitting_->varying_repeats;
      most = least + std::min(most - least, fitting_->max_more_turns);
      least += std::min(most - least, fitting_->min_more_turns);
    }
    const Regex& part = regexes[0];
    const double longest =
        most == 0 || part.longest == 0 ? 0 : part.longest * (most == kUnbounded ? HUGE_VAL : most);
    return {{grammar_.repeat(part.term, least, most), part.shortest * least, longest}};
  }

  Alternatives atom(int depth) {
    if (take("^")) return {{empty_, 0, 0, true, false}};
    if (take("$")) return {{empty_, 0, 0, false, true}};
    if (take("(")) return group(depth);
    const Characters characters = take("[") ? bracketed()
                                  : take(".")
                                      ? all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})
                                      : unbracketed();
    return {{characters_.any_of(characters), 1, 1}};
  }

  Alternatives group(int depth) {
    const bool looks_behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    const bool is_skipped =
        fitting_ != nullptr && (take("?=") || take("?!") || take("?<=") || take("?<!"));
    if (is_skipped) {
      fitting_->has_skipped_look_around = true;
    } else if (take("?P<") || (!looks_behind && take("?<"))) {
      while (take_character() != '>') {
      }
    } else if (!take("?:") && rest_.starts_with('?')) {
      refuse("has a look-around or a flag, which is not supported");
    }
    Alternatives inside = alternatives(depth + 1);
    if (!take(")")) refuse("has a ( with no )");
    return is_skipped ? Alternatives{{empty_, 0, 0}} : inside;
  }

  Characters unbracketed() {
    if (rest_.substr(0, 1).find_first_of("*+?{") == 0) refuse("has nothing to repeat");
    return member(false);
  }

  /// Such as `[:alpha:]`, which some engines read as a class and others as its letters.
  bool starts_posix_class() const {
    if (!rest_.starts_with("[:")) return false;
    const std::size_t end = rest_.find_first_not_of("^abcdefghijklmnopqrstuvwxyz", 2);
    return end != std::string_view::npos && end > 2 && rest_.substr(end).starts_with(":]");
  }

  Characters bracketed() {
    const bool is_negated = take("^");
    std::set<Characters> members;
    do {
      if (starts_posix_class()) refuse("has a POSIX class, which is not supported; write a range");
      Characters some = member(is_negated);
      const auto is_one = [](const Characters& set) {
        return set.size() == 1 && set[0].first == set[0].second;
      };
      if (is_one(some) && !rest_.starts_with("-]") && take("-")) {
        const Characters last = member(is_negated);
        if (!is_one(last) || last < some) refuse("has a bad range");
        some[0].second = last[0].first;
      }
      grammar_.spend(some.size());
      members.insert(std::move(some));
    } while (!take("]"));
    Characters all;
    for (const Characters& some : members) all.insert(all.end(), some.begin(), some.end());
    grammar_.spend(all.size() * sizeof(char32_t));
    return is_negated ? all_but(all) : all;
  }

  Characters member(bool is_negated) {
    char32_t c = take_character();
    if (c != '\\') return {{c, c}};
    c = take_character();
    if (std::optional<Characters> named = class_named(c, is_negated)) return *named;
    if (const std::size_t control = std::u32string_view(U"tnvfr").find(c);
        control != std::string_view::npos) {
      c = '\t' + control;
    } else if (c == 'x' || c == 'u') {
      const std::optional<int> code = take_number(16, c == 'x' ? 2 : 4);
      if (!code) refuse("has a bad number");
      c = *code;
    } else if (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0) {
      refuse(fmt::format("has \\{}, which is not supported", static_cast<char>(c)));
    }
    return {{c, c}};
  }

  std::string_view pattern_, rest_;
  CharacterTerms& characters_;
  Grammar& grammar_;
  RegexFitting* fitting_;
  const Term empty_ = grammar_.sequence({});
};

}  // namespace

std::vector<Regex> parse_regex(std::string_view pattern, CharacterTerms& characters,
                               Grammar& grammar, RegexFitting* fitting) {
  return Parser(pattern, characters, grammar, fitting).whole();
}

Regex add_regex(std::string_view pattern, bool in_json, Grammar& grammar) {
  CharacterTerms characters(grammar, in_json);
  std::vector<Regex> regexes = parse_regex(pattern, characters, grammar);
  for (Regex& regex : regexes) regex.at_start = regex.at_end = true;
  return grouped(regexes, grammar)[0];
}

}  // namespace chaski::grammar
