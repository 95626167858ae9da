#include "reply/parser.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace chaski::reply {

Layout::Layout(const StructuredOutput& format)
    : reasoning(find_reasoning_syntax(format.reasoning_syntax)),
      starts_reasoning(reasoning != nullptr && format.starts_reasoning),
      calls(format.tools.empty() ? nullptr : find_call_syntax(format.call_syntax)),
      has_form(format.has_form()) {
  if (reasoning == nullptr && !format.reasoning_syntax.empty())
    fail("{:.60} is not the name of a syntax of reasoning", format.reasoning_syntax);
  if (format.tools.empty()) return;
  if (calls == nullptr) fail("{:.60} is not the name of a syntax of calls", format.call_syntax);
  const bool needs_types = calls->notation.kind == Notation::Kind::Tagged;
  for (const auto& [name, parameters] : format.tools)
    tools.try_emplace(name, needs_types ? ParameterTypes(parameters) : ParameterTypes());
}

void append_event(std::vector<Event>& events, Event::Kind kind, std::string_view text) {
  if (kind != Event::Kind::Call && text.empty()) return;
  if (kind == Event::Kind::Call || events.empty() || events.back().kind != kind)
    events.push_back({kind});
  events.back().text += text;
}

Parser::Parser(std::shared_ptr<const Layout> layout)
    : layout_(std::move(layout)),
      state_(layout_->starts_reasoning ? State::Reasoning : State::Start),
      follows_marker_(layout_->starts_reasoning) {}

std::vector<Event> Parser::push(std::string_view text, bool is_last) {
  held_ += text;
  Scanner scanner{held_, is_last};
  while (advance(scanner)) {
  }
  if (is_last)
    add(state_ == State::Reasoning ? Event::Kind::Reasoning : Event::Kind::Text,
        std::exchange(space_, {}));
  held_.erase(0, held_.size() - scanner.rest.size());
  return std::exchange(events_, {});
}

bool Parser::advance(Scanner& scanner) {
  switch (state_) {
    case State::Start:
      return read_start(scanner);
    case State::Reasoning:
      return read_text(scanner, Event::Kind::Reasoning);
    case State::Text:
      return read_text(scanner, Event::Kind::Text);
    case State::Arguments:
      return read_arguments(scanner);
    case State::AfterArguments:
      if (scanner.take_any(layout_->calls->after_arguments) == Match::NotYet) return false;
      state_ = State::AfterCall;
      return true;
    case State::AfterCall:
      return read_after_call(scanner);
  }
  return false;
}

void Parser::enter(State state) {
  state_ = state;
  follows_marker_ = true;
  space_.clear();
}

void Parser::add(Event::Kind kind, std::string_view text) {
  append_event(events_, kind, text);
}

bool Parser::read_start(Scanner& scanner) {
  Scanner ahead = scanner;
  ahead.skip_space();
  const Match match =
      layout_->reasoning != nullptr ? ahead.take_literal(layout_->reasoning->opener) : Match::No;
  if (match == Match::No) state_ = State::Text;
  if (match == Match::Yes) {
    scanner = ahead;
    enter(State::Reasoning);
  }
  return match != Match::NotYet;
}

bool Parser::read_text(Scanner& scanner, Event::Kind kind) {
  std::string_view& rest = scanner.rest;
  while (!rest.empty()) {
    if (is_space(rest[0])) {
      if (!follows_marker_) space_ += rest[0];
      if (kind == Event::Kind::Text && layout_->calls == nullptr)
        add(kind, std::exchange(space_, {}));
    } else if (const Match match = take_marker(scanner); match != Match::No) {
      return match == Match::Yes;
    } else {
      add(kind, std::exchange(space_, {}));
      add(kind, rest.substr(0, 1));
      follows_marker_ = false;
      has_answered_ |= kind == Event::Kind::Text;
    }
    rest.remove_prefix(1);
  }
  return false;
}

Match Parser::take_marker(Scanner& scanner) {
  const CallSyntax* calls = layout_->calls;
  if (state_ == State::Reasoning) {
    const Match match = scanner.take_literal(layout_->reasoning->closer);
    if (match == Match::Yes) enter(State::Text);
    if (match != Match::No || calls == nullptr) return match;
    return take_call(scanner, calls->openers_in_reasoning);
  }
  if (has_answered_ && layout_->has_form && arguments_ == nullptr) return Match::No;
  if (calls != nullptr) {
    for (const std::string_view opener : calls->openers) {
      Scanner ahead = scanner;
      Match match = ahead.take_literal(opener);
      if (match == Match::Yes) match = take_head(ahead, {calls->start, calls->before_name});
      if (match == Match::Yes) scanner = ahead;
      if (match != Match::No) return match;
    }
    const Match match = has_answered_ ? Match::No : take_call(scanner, calls->leading_openers);
    if (match != Match::No) return match;
  }
  if (layout_->reasoning == nullptr) return Match::No;
  for (const std::string_view header : layout_->reasoning->headers) {
    const Match match = scanner.take_literal(header);
    if (match == Match::Yes && !has_answered_) enter(State::Text);
    if (match != Match::No) return match;
  }
  return Match::No;
}

Match Parser::take_call(Scanner& scanner, std::span<const std::string_view> direct_openers) {
  for (const std::string_view opener : direct_openers) {
    Scanner ahead = scanner;
    Match match = ahead.take_literal(opener);
    if (match == Match::Yes) match = take_head(ahead, {});
    if (match == Match::Yes) scanner = ahead;
    if (match != Match::No) return match;
  }
  return Match::No;
}

/// A head is all of a call before its arguments.
Match Parser::take_head(Scanner& scanner, std::initializer_list<Pattern> before_name) {
  const CallSyntax& syntax = *layout_->calls;
  Scanner at_name = scanner;
  for (const Pattern pattern : before_name) {
    if (const Match match = at_name.take(pattern); match != Match::Yes) return match;
  }
  for (const auto& [name, types] : layout_->tools) {
    Scanner ahead = at_name;
    Match match = ahead.take_literal(name);
    if (match == Match::Yes) match = ahead.take_literal(syntax.name_end);
    if (match == Match::Yes) match = ahead.take_any(syntax.after_name);
    if (match == Match::No) continue;
    if (match == Match::NotYet) return match;
    scanner = ahead;
    add(Event::Kind::Call, name);
    arguments_ = arguments_reader(syntax.notation, types);
    has_answered_ = true;
    enter(State::Arguments);
    return Match::Yes;
  }
  return Match::No;
}

bool Parser::read_arguments(Scanner& scanner) {
  std::string json;
  const bool has_ended = arguments_->read(scanner, json);
  add(Event::Kind::Arguments, json);
  if (has_ended) state_ = State::AfterArguments;
  return has_ended;
}

bool Parser::read_after_call(Scanner& scanner) {
  const CallSyntax& syntax = *layout_->calls;
  if (!syntax.separator.empty()) {
    const Match match = take_head(scanner, {syntax.separator, syntax.before_name});
    if (match != Match::No) return match == Match::Yes;
  }
  if (scanner.take_any(syntax.closers) == Match::NotYet) return false;
  enter(State::Text);
  return true;
}

}  // namespace chaski::reply
