#pragma once

#include <span>
#include <string_view>
#include <vector>

// How each family writes tool calls and reasoning. The parser of replies, the grammar and the
// writer of earlier calls all follow these descriptions.
namespace chaski::reply {

/// Literal text, in which a space, a line break or kTightGap matches any white space or none, and
/// kCallId matches letters and digits. A writer keeps the spaces and the line breaks.
using Pattern = std::string_view;
/// Alternatives. The first is the usual one, and the first that matches is taken.
using Patterns = std::vector<Pattern>;

inline constexpr char kTightGap = '~';
inline constexpr char kCallId = '#';

constexpr bool is_gap(char c) {
  return c == ' ' || c == '\n' || c == kTightGap;
}

/// How the arguments of a call are spelled.
struct Notation {
  enum class Kind {
    Json,
    Tagged,  ///< tags around each key and value; a string is bare, and any other value is JSON
    Gemma,   ///< like JSON, with bare keys and with unescaped strings between `quote`s
    Python   ///< keyword arguments, up to the closing parenthesis
  };

  Kind kind = Kind::Json;
  Pattern key_start, key_end;  ///< of the tagged kind
  std::string_view value_end;  ///< of the tagged kind
  bool pads_values = false;    ///< a line break at each end of a tagged value is not part of it
  std::string_view quote;      ///< of Gemma's kind
};

/// A group of calls is an opener, `start`, calls with `separator` between them, and a closer. A
/// call is `before_name`, the name, `name_end`, `after_name`, the arguments and `after_arguments`.
struct CallSyntax {
  std::vector<std::string_view> names;  ///< for --tool-call-parser, as vLLM spells them
  /// A template has this syntax if its source holds every text of one of these lists.
  std::vector<std::vector<std::string_view>> signs;

  std::vector<std::string_view> openers;
  /// These open a group only where an offered tool's name and `name_end` follow at once: the first
  /// kind where the answer starts, and the second kind inside the reasoning.
  std::vector<std::string_view> leading_openers, openers_in_reasoning;
  Pattern start, before_name;
  std::string_view name_end;
  Patterns after_name = {""};
  Notation notation;
  Patterns after_arguments = {""};
  Pattern separator;  ///< empty if a group is one call
  Patterns closers = {""};
  bool ends_reply = false;  ///< nothing follows a group
};

struct ReasoningSyntax {
  std::vector<std::string_view> names;  ///< for --reasoning-parser, as vLLM spells them
  std::string_view sign;                ///< which the source of such a template holds
  std::string_view opener, closer;
  /// Markers that may stand around the answer, and are no part of it.
  std::vector<std::string_view> headers;
};

std::span<const CallSyntax> call_syntaxes();
std::span<const ReasoningSyntax> reasoning_syntaxes();

/// Null for an unknown name.
const CallSyntax* find_call_syntax(std::string_view name);
const ReasoningSyntax* find_reasoning_syntax(std::string_view name);

/// Null if the template shows no sign of one.
const CallSyntax* call_syntax_in(std::string_view template_source);
const ReasoningSyntax* reasoning_syntax_in(std::string_view template_source);

/// Every text and pattern of a syntax, to find the special tokens that it spells.
std::vector<std::string_view> texts_of(const CallSyntax& syntax);
std::vector<std::string_view> texts_of(const ReasoningSyntax& syntax);

}  // namespace chaski::reply
