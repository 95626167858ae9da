#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/structured_output.h"
#include "reply/arguments.h"

namespace chaski::reply {

/// A piece of a reply. Pieces of one kind that follow each other are parts of one text, but each
/// Call is whole: it is a tool's name, and its Arguments follow.
struct Event {
  enum class Kind { Reasoning, Text, Call, Arguments };

  Kind kind;
  std::string text;

  bool operator==(const Event&) const = default;
};

/// What a reply to a format is made of. Parsers share one.
struct Layout {
  /// Refuses the name of an unknown syntax.
  explicit Layout(const StructuredOutput& format);

  const ReasoningSyntax* reasoning;  ///< null if reasoning stays in the text
  bool starts_reasoning;
  const CallSyntax* calls;                                      ///< null without tools
  std::map<std::string, ParameterTypes, std::greater<>> tools;  ///< a name is before its prefixes
  bool has_form;  ///< the answer is JSON or the like, so no marker counts inside it
};

/// Splits a reply into events as it comes. However the text is cut, the events join to the same.
/// What looks like a call but names no offered tool is text.
class Parser {
 public:
  explicit Parser(std::shared_ptr<const Layout> layout);

  /// The events that are now certain.
  std::vector<Event> push(std::string_view text, bool is_last);

  /// Whether a call's arguments have begun and not ended.
  bool is_in_call() const { return state_ == State::Arguments; }

 private:
  enum class State { Start, Reasoning, Text, Arguments, AfterArguments, AfterCall };

  /// These return false to wait for more text.
  bool advance(Scanner& scanner);
  bool read_start(Scanner& scanner);
  bool read_text(Scanner& scanner, Event::Kind kind);
  bool read_arguments(Scanner& scanner);
  bool read_after_call(Scanner& scanner);

  /// These act on what they take.
  Match take_marker(Scanner& scanner);
  Match take_call(Scanner& scanner, std::span<const std::string_view> direct_openers);
  Match take_head(Scanner& scanner, std::initializer_list<Pattern> before_name);

  void enter(State state);
  void add(Event::Kind kind, std::string_view text);

  std::shared_ptr<const Layout> layout_;
  State state_;
  std::string held_;
  std::string space_;          ///< after the last text; it is dropped if a marker follows
  bool follows_marker_;        ///< the white space that comes next is dropped
  bool has_answered_ = false;  ///< with text or a call
  std::unique_ptr<ArgumentsReader> arguments_;
  std::vector<Event> events_;
};

/// Appends an event, joined to the last one where they are parts of one text.
void append_event(std::vector<Event>& events, Event::Kind kind, std::string_view text);

}  // namespace chaski::reply
