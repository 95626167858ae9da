#include "grammar/free_text.h"

#include <algorithm>

#include "reply/scanning.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxGapBytes = 8;
constexpr int kMaxCallIdBytes = 32;

void append_byte(char byte, Grammar& grammar, std::vector<Term>& parts) {
  if (byte == '<' || byte == '[')
    parts.push_back(grammar.optional(grammar.one_of(std::string_view(&kBeforeSpecialToken, 1))));
  parts.push_back(grammar.one_of(std::string_view(&byte, 1)));
}

bool starts_any(const FreeText::Exits& exits, const std::string& text) {
  const auto found = exits.lower_bound(text);
  return found != exits.end() && found->first.starts_with(text);
}

}  // namespace

Term add_marker(std::string_view text, Grammar& grammar) {
  std::vector<Term> parts;
  for (const char byte : text) append_byte(byte, grammar, parts);
  return grammar.sequence(parts);
}

Term add_pattern(reply::Pattern pattern, Grammar& grammar) {
  std::vector<Term> parts;
  for (const char c : pattern) {
    if (reply::is_gap(c)) {
      parts.push_back(grammar.repeat(grammar.one_of(" \n"), 0, kMaxGapBytes));
    } else if (c == reply::kCallId) {
      const Term letter = grammar.choice(
          {grammar.range('0', '9'), grammar.range('a', 'z'), grammar.range('A', 'Z')});
      parts.push_back(grammar.repeat(letter, 1, kMaxCallIdBytes));
    } else {
      append_byte(c, grammar, parts);
    }
  }
  return grammar.sequence(parts);
}

Term add_patterns(const reply::Patterns& patterns, Grammar& grammar) {
  std::vector<Term> choices(patterns.size());
  std::ranges::transform(patterns, choices.begin(),
                         [&](reply::Pattern one) { return add_pattern(one, grammar); });
  return grammar.choice(choices);
}

FreeText::FreeText(Grammar& grammar, Exits exits, Allows allows)
    : grammar_(grammar), exits_(std::move(exits)), allows_(allows) {
  states_[""] = grammar_.choice({});
  for (const auto& [marker, next] : exits_) {
    for (std::size_t size = 1; size < marker.size(); ++size) {
      if (!states_.contains(marker.substr(0, size)))
        states_[marker.substr(0, size)] = grammar_.choice({});
    }
  }
  for (const auto& [begun, placeholder] : states_) define(placeholder, begun, {});
}

Term FreeText::start(const Exits& leading) {
  if (leading.empty()) return states_[""];
  // Each start of a leading marker is a state.
  std::map<std::string, std::map<char, Term>> edges;
  std::map<std::string, Term> placeholders = {{"", grammar_.choice({})}};
  for (const char space : reply::kSpace) edges[""][space] = placeholders[""];
  for (const auto& [marker, next] : leading) {
    for (std::size_t size = 1; size <= marker.size(); ++size) {
      grammar_.spend(size);
      const auto [entry, is_new] = placeholders.try_emplace(marker.substr(0, size), next);
      if (is_new && size < marker.size()) entry->second = grammar_.choice({});
      edges[marker.substr(0, size - 1)][marker[size - 1]] = entry->second;
    }
  }
  for (auto& [begun, own] : edges) {
    if (!leading.contains(begun)) define(placeholders[begun], begun, std::move(own));
  }
  return placeholders[""];
}

/// Where a text leads: past a marker that it ends with, or else to a state.
Term FreeText::after(std::string_view text) {
  for (;; text.remove_prefix(1)) {
    grammar_.spend(1);
    const std::string end(text);
    if (const auto exit = exits_.find(end); exit != exits_.end()) return exit->second;
    if (end.empty() || starts_any(exits_, end)) return states_.at(end);
  }
}

void FreeText::define(Term placeholder, const std::string& begun, std::map<char, Term> edges) {
  // Only a byte that goes on with a marker, begun anywhere in the text, leads past the first state.
  for (const auto& [marker, next] : exits_) {
    for (std::size_t size = 0; size < marker.size() && size <= begun.size(); ++size) {
      if (!edges.contains(marker[size]) &&
          begun.ends_with(std::string_view(marker).substr(0, size)))
        edges[marker[size]] = after(begun + marker[size]);
    }
  }
  if (allows_.special_tokens) edges[kBeforeSpecialToken] = placeholder;
  std::vector<Term> choices;
  ByteSet others;
  others.set().reset(static_cast<unsigned char>(kBeforeSpecialToken));
  for (const auto& [byte, next] : edges) {
    others.reset(static_cast<unsigned char>(byte));
    choices.push_back(grammar_.sequence({grammar_.one_of(std::string_view(&byte, 1)), next}));
  }
  choices.push_back(grammar_.sequence({grammar_.one_of(others), states_.at("")}));
  if (allows_.ending) choices.push_back(grammar_.sequence({}));
  for (const auto& [marker, next] : exits_) {
    if (!allows_.special_tokens)
      choices.push_back(grammar_.sequence({grammar_.literal(kBeforeSpecialToken + marker), next}));
  }
  grammar_.define(placeholder, grammar_.choice(choices));
}

}  // namespace chaski::grammar
