#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "grammar/schema/parts.h"

namespace chaski::grammar {

/// Tells when a `oneOf` is no stricter than an `anyOf`, which a grammar can follow.
class Exclusion {
 public:
  /// All three must outlive this.
  Exclusion(const SchemaDocument& document, SchemaParts& parts, Grammar& grammar)
      : document_(document), parts_(parts), grammar_(grammar) {}

  /// Whether every two of these differ in type, in their listed values, or in a required constant.
  bool holds_among(const Schema& branches);

 private:
  const Schema* find(const Schema* object, std::string_view key);
  const std::set<std::string>& texts_of(const Schema& values, bool is_list);
  const std::set<std::string>* listed_values(const Schema& schema);
  bool exclude_each_other(const Schema& first, const Schema& second, bool looks_inside);

  const SchemaDocument& document_;
  SchemaParts& parts_;
  Grammar& grammar_;
  std::map<std::pair<const Schema*, bool>, std::set<std::string>> texts_;
};

}  // namespace chaski::grammar
