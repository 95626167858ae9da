#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/jinja/value.h"

namespace chaski::jinja {

struct Node {
  /// Beside each kind are its children.
  enum class Kind {
    Literal,
    Variable,
    List,
    Tuple,
    Dict,       ///< key, value, key, ...
    Attribute,  ///< object
    Item,       ///< object, key
    Slice,      ///< object, start, stop, step
    Call,       ///< function, arguments
    Filter,     ///< subject, arguments
    Test,       ///< subject, arguments
    Named,      ///< the value of an argument, or a parameter's default
    Not,
    And,
    Or,
    Operator,     ///< left, right
    Comparison,   ///< the first operand, then each other one Named by its operator
    Conditional,  ///< condition, then, otherwise
    Capture,      ///< a body, as the text that it prints

    Body,   ///< statements
    Print,  ///< value
    If,     ///< condition, body, otherwise
    For,    ///< target, items, filter, body, otherwise
    Set,    ///< target, value
    Macro,  ///< parameters, body
    Break,
    Continue,
  };

  Kind kind = Kind::Body;
  int line = 0;
  std::string name;
  Value value;
  std::vector<Node> children;
  int height = 0;
};

/// Gives a Body. Errors start with the line.
Node parse(std::string_view source);

}  // namespace chaski::jinja
