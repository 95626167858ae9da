#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace chaski::jinja {

struct Token {
  enum class Kind { Text, OpenPrint, OpenStatement, Close, Name, Number, String, Symbol, End };

  Kind kind;
  std::string text;  ///< a string's escapes are already undone
  int line;
};

/// With `trim_blocks` and `lstrip_blocks`, as transformers sets them. The last token is End.
std::vector<Token> tokenize(std::string_view source);

}  // namespace chaski::jinja
