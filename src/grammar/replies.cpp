#include "grammar/replies.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "grammar/free_text.h"
#include "grammar/regex.h"
#include "reply/parser.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxCalls = 16;
// White space and headers, before an answer or a call that nothing else may precede.
constexpr int kMaxLeadPieces = 8;

/// The terms for each level of a notation. The arguments themselves are the last.
std::deque<JsonTerms> levels_of(const reply::Notation& notation, Grammar& grammar) {
  using enum reply::Notation::Kind;
  std::deque<JsonTerms> levels;
  const auto add = [&](const JsonTerms::Spelling& spelling) {
    levels.emplace_back(grammar, spelling, levels.empty() ? nullptr : &levels.back());
  };
  if (notation.kind == Gemma) {
    add({.key_end = ":~",
         .string_start = notation.quote,
         .string_end = notation.quote,
         .has_python_words = true,
         .sorts_keys = true});
    return levels;
  }
  add({.has_python_words = notation.kind != Json});
  if (notation.kind == Python) add({.open = "", .close = ")", .key_end = "~=~"});
  if (notation.kind == Tagged) {
    add({.string_end = notation.value_end,
         .ends_every_value = true,
         .pads_strings = notation.pads_values,
         .has_python_words = true});
    add({"", "", "", notation.key_start, notation.key_end});
  }
  return levels;
}

class ReplyTerms {
 public:
  ReplyTerms(const StructuredOutput& format, bool follows_parameters, Grammar& grammar)
      : format_(format), layout_(format), grammar_(grammar) {
    if (layout_.calls != nullptr) add_calls(follows_parameters);
  }

  SchemaTerm whole() {
    const bool is_free = layout_.calls != nullptr && !format_.requires_call && !format_.has_form();
    const Term term = is_free ? free_reply() : held_reply();
    return {term, is_exact_};
  }

 private:
  Term add_arguments(const StructuredOutput::Tool& tool, bool follows_parameters, JsonTerms& json) {
    try {
      if (follows_parameters && tool.parameters.size() > kMaxSourceBytes)
        fail("its schema has more than {} bytes", kMaxSourceBytes);
      if (follows_parameters) {
        const auto [term, is_exact] = add_schema(tool.parameters, json, grammar_, true);
        is_exact_ &= is_exact;
        return term;
      }
    } catch (const Error& error) {
      if (format_.requires_call) fail("{:.100}: {}", tool.name, error.what());
    }
    is_exact_ = false;
    return add_schema(kAnyObject, json, grammar_).term;
  }

  void add_calls(bool follows_parameters) {
    const reply::CallSyntax& syntax = *layout_.calls;
    const reply::Notation::Kind kind = syntax.notation.kind;
    // In other notations a text can be read as a value of more than one type.
    is_exact_ = kind == reply::Notation::Kind::Json;
    std::deque<JsonTerms> levels = levels_of(syntax.notation, grammar_);
    const Term after_name = add_patterns(syntax.after_name, grammar_);
    const Term after_arguments = add_patterns(syntax.after_arguments, grammar_);
    const Term gap = add_pattern(kind == reply::Notation::Kind::Json ? "~" : "", grammar_);
    std::vector<Term> calls;
    for (const StructuredOutput::Tool& tool : format_.tools) {
      const std::string start = tool.name + std::string(syntax.name_end);
      if (after_names_.contains(start)) continue;
      const Term arguments = add_arguments(tool, follows_parameters, levels.back());
      after_names_[start] = grammar_.sequence({after_name, gap, arguments, after_arguments});
      calls.push_back(
          grammar_.sequence({grammar_.literal(tool.name), add_marker(syntax.name_end, grammar_),
                             after_names_[start]}));
    }
    const Term call =
        grammar_.sequence({add_pattern(syntax.before_name, grammar_), grammar_.choice(calls)});
    const bool has_list = format_.parallel_tool_calls && !syntax.separator.empty();
    const Term more = grammar_.sequence({add_pattern(syntax.separator, grammar_), call});
    after_first_call_ = grammar_.sequence({grammar_.repeat(more, 0, has_list ? kMaxCalls - 1 : 0),
                                           add_patterns(syntax.closers, grammar_)});
    after_opener_ =
        grammar_.sequence({add_pattern(syntax.start, grammar_), call, after_first_call_});
  }

  /// These two give the ways into a group of calls, which `next` follows.
  FreeText::Exits opener_exits(Term next) {
    FreeText::Exits exits;
    for (const std::string_view opener : layout_.calls->openers)
      exits[std::string(opener)] = grammar_.sequence({after_opener_, next});
    return exits;
  }

  FreeText::Exits direct_exits(std::span<const std::string_view> openers, Term next) {
    FreeText::Exits exits;
    for (const std::string_view opener : openers) {
      for (const auto& [name, rest] : after_names_)
        exits[std::string(opener) + name] = grammar_.sequence({rest, after_first_call_, next});
    }
    return exits;
  }

  Term any_of(const FreeText::Exits& exits) {
    std::vector<Term> choices;
    for (const auto& [marker, next] : exits)
      choices.push_back(grammar_.sequence({add_marker(marker, grammar_), next}));
    return grammar_.choice(choices);
  }

  bool has_more_groups() const { return format_.parallel_tool_calls && !layout_.calls->ends_reply; }

  /// Free text up to the closer of the reasoning, or up to a call inside it.
  Term reasoning(Term answer, Term after_group, bool may_end) {
    FreeText::Exits exits;
    if (layout_.calls != nullptr)
      exits = direct_exits(layout_.calls->openers_in_reasoning, after_group);
    exits[std::string(layout_.reasoning->closer)] = answer;
    return FreeText(grammar_, std::move(exits), {may_end, true}).start();
  }

  /// Any text, in which a call must be valid once it is opened.
  Term free_reply() {
    const Term after_group = has_more_groups() ? grammar_.choice({}) : grammar_.sequence({});
    FreeText text(grammar_, opener_exits(after_group), {true, true});
    if (has_more_groups()) grammar_.define(after_group, text.start());
    FreeText::Exits leading = direct_exits(layout_.calls->leading_openers, after_group);
    if (layout_.reasoning == nullptr) return text.start(leading);
    const Term thought = reasoning(text.start(leading), after_group, true);
    if (layout_.starts_reasoning) return thought;
    leading[std::string(layout_.reasoning->opener)] = thought;
    return text.start(leading);
  }

  Term form() {
    if (format_.regex) return add_regex(*format_.regex, false, grammar_).term;
    if (format_.json_schema) {
      JsonTerms json(grammar_);
      const auto [term, is_exact] = add_schema(*format_.json_schema, json, grammar_);
      is_exact_ &= is_exact;
      return term;
    }
    std::vector<Term> choices(format_.choice.size());
    std::ranges::transform(format_.choice, choices.begin(),
                           [&](const std::string& text) { return grammar_.literal(text); });
    return grammar_.choice(choices);
  }

  /// After any reasoning, nothing but calls or an answer in the form.
  Term held_reply() {
    std::vector<Term> answers;
    Term after_group = grammar_.sequence({});
    if (layout_.calls != nullptr) {
      const Term gap = add_pattern("~", grammar_);
      const Term group = grammar_.sequence({gap, any_of(opener_exits(after_group))});
      if (has_more_groups() && layout_.calls->separator.empty())
        after_group = grammar_.sequence({grammar_.repeat(group, 0, kMaxCalls - 1), gap});
      const Term direct = any_of(direct_exits(layout_.calls->leading_openers, after_group));
      answers = {grammar_.sequence({group, after_group}), grammar_.sequence({gap, direct})};
    }
    if (format_.has_form()) answers.push_back(form());
    const Term answer = grammar_.choice(answers);
    if (layout_.reasoning == nullptr) return answer;

    std::vector<Term> pieces = {grammar_.one_of(" \n")};
    for (const std::string_view header : layout_.reasoning->headers)
      pieces.push_back(add_marker(header, grammar_));
    const Term led =
        grammar_.sequence({grammar_.repeat(grammar_.choice(pieces), 0, kMaxLeadPieces), answer});
    const Term thought = reasoning(led, after_group, false);
    if (layout_.starts_reasoning) return thought;
    const Term opened = grammar_.sequence(
        {add_pattern("~", grammar_), add_marker(layout_.reasoning->opener, grammar_), thought});
    // Without reasoning, white space before the answer would stay in it.
    const Term headed =
        grammar_.sequence({grammar_.choice({pieces.begin() + 1, pieces.end()}), led});
    return grammar_.choice({opened, headed, answer});
  }

  const StructuredOutput& format_;
  const reply::Layout layout_;
  Grammar& grammar_;
  std::map<std::string, Term> after_names_;  ///< by a tool's name with the syntax's `name_end`
  Term after_opener_ = 0, after_first_call_ = 0;
  bool is_exact_ = true;
};

}  // namespace

SchemaTerm add_reply(const StructuredOutput& format, bool follows_parameters, Grammar& grammar) {
  return ReplyTerms(format, follows_parameters, grammar).whole();
}

}  // namespace chaski::grammar
