#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "grammar/schema/document.h"
#include "text/pattern.h"

namespace chaski::grammar {

/// Judges values by every keyword of a schema. As the specification says, a `format` is a note.
class Validator {
 public:
  /// `document` must outlive this.
  explicit Validator(const SchemaDocument& document) : document_(document) {}

  /// Names a keyword that the value fails, and where in the value. `schema` is in the document, or
  /// is made of its parts. Throws an Error once all calls together have done too much work.
  std::optional<std::string> find_miss(const Schema& value, const Schema& schema);

 private:
  /// The items or members of a value that a schema has judged, by their place in it.
  using Judged = std::set<std::size_t>;

  bool passes(const Schema& value, const Schema& schema, Judged& judged);
  bool passes_part(const Schema& value, std::size_t index, const Schema& schema, Judged& judged);
  bool passes_keyword(const Schema& value, const std::string& keyword, const Schema& schema,
                      Judged& judged);
  bool passes_combination(const Schema& value, const std::string& keyword, const Schema& schema,
                          Judged& judged);
  bool passes_as_string(const std::string& text, const std::string& keyword, const Schema& rule);
  bool passes_as_array(const Schema& value, const std::string& keyword, const Schema& schema,
                       Judged& judged);
  bool passes_as_object(const Schema& value, const std::string& keyword, const Schema& schema,
                        Judged& judged);
  bool matches(const std::string& pattern, const std::string& text);
  std::string text_of(const Schema& value);
  void spend(std::size_t steps);

  const SchemaDocument& document_;
  std::map<std::string, text::Pattern> patterns_;
  std::string missed_keyword_, missed_place_;
  std::size_t steps_ = 0;
  int depth_ = 0;
};

}  // namespace chaski::grammar
