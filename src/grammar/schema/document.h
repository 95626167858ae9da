#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace chaski::grammar {

/// A schema, or a value that one judges.
using Schema = nlohmann::ordered_json;

/// A JSON Schema of draft 2020-12, whose keywords have values of the right kinds. The tuples and
/// the exclusive bounds of earlier drafts are rewritten in that draft's terms, and the value of
/// each `$ref` is an index into `targets`.
class SchemaDocument {
 public:
  struct Target {
    const Schema* schema;
    std::string place;
  };

  /// Refuses a malformed schema, and one that refers to another document.
  explicit SchemaDocument(std::string_view text);
  SchemaDocument(const SchemaDocument&) = delete;
  SchemaDocument& operator=(const SchemaDocument&) = delete;

  const Schema& root() const { return root_; }
  const Target& target(const Schema& reference) const { return targets_[reference.get<int>()]; }
  /// A schema that is only a `$ref` to this one, which must outlive the document's use.
  Schema reference_to(const Schema& schema, std::string place);

 private:
  Schema root_;
  std::vector<Target> targets_;
};

/// `type` is the name of one, or a list of them.
bool is_of_type(const Schema& value, const Schema& type);

/// The same text for values that JSON Schema calls equal, such as 1 and 1.0.
std::string canonical(const Schema& value);

}  // namespace chaski::grammar
