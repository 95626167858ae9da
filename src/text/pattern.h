#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/utf8.h"

namespace chaski::text {

/// A string or a regular expression to look for in valid UTF-8. Threads may share one.
class Pattern {
 public:
  /// `text` is not empty.
  static Pattern literal(std::string_view text);

  /// `expression` is in Oniguruma's dialect, as tokenizer.json has it. `source` names it in errors.
  static Pattern regex(std::string_view expression, std::string_view source = "built-in pattern");

  /// `expression` is in ECMAScript's dialect, as a JSON Schema has it.
  static Pattern of_schema(std::string_view expression);

  /// For a regular expression. Nothing if the search takes more steps than that.
  std::optional<bool> is_in(std::string_view text, std::uint32_t max_steps) const;

  /// Calls `visit(part, is_match)` for the matches and the text between them, in order. Only a
  /// match can be empty.
  template <typename Visit>
  void partition(std::string_view text, Visit&& visit) const {
    std::size_t done = 0;
    bool has_matched = false;
    for (std::size_t from = 0; from <= text.size();) {
      const std::optional<Match> match = find(text, from);
      if (!match) break;
      if (match->begin > done) visit(text.substr(done, match->begin - done), false);
      if (match->end > done || !has_matched) {
        visit(text.substr(match->begin, match->end - match->begin), true);
      }
      has_matched = true;
      from = done = match->end;
      if (done == text.size()) break;
      if (match->begin == match->end) from += character_length(text[from]);
    }
    if (done < text.size()) visit(text.substr(done), false);
  }

  std::string replace(std::string_view text, std::string_view replacement) const;

  bool is_regex() const { return compiled_ != nullptr; }
  /// The string or the expression, as it was given.
  const std::string& text() const { return text_; }

 private:
  struct Compiled;
  struct Match {
    std::size_t begin, end;
  };

  static Pattern compiled(std::string_view expression, std::string_view translated,
                          std::uint32_t options, std::string_view source);
  std::optional<Match> find(std::string_view text, std::size_t from) const;

  std::string text_;
  std::shared_ptr<const Compiled> compiled_;
};

struct Replace {
  Pattern pattern;
  std::string replacement;
};

}  // namespace chaski::text
