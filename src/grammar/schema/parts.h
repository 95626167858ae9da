#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/schema/document.h"

namespace chaski::grammar {

/// The keywords of a schema that a grammar may follow. They point into the document, so nothing is
/// copied. A `const` stands as an `enum` of one.
struct SchemaPart {
  bool has(std::string_view keyword) const { return keywords.contains(keyword); }
  const Schema& operator[](std::string_view keyword) const { return *keywords.at(keyword); }
  /// Empty if it is absent.
  const Schema& collection(std::string_view keyword) const;
  int count(std::string_view keyword, int usual) const;
  std::string place_of(std::string_view name) const;

  std::map<std::string_view, const Schema*> keywords;
  std::vector<const Schema*> also;  ///< schemas that must hold too, and are not yet merged
  std::string place;
  int depth = 0;
  bool is_false = false;
  bool may_need_other_keys = false;  ///< for a keyword that was left out, such as `then`
};

/// Makes parts and merges them. Where it leaves a rule out, a part allows more than its schema.
class SchemaParts {
 public:
  /// Both must outlive this. The work counts as the grammar's.
  SchemaParts(SchemaDocument& document, Grammar& grammar)
      : document_(document), grammar_(grammar) {}

  SchemaPart of(const Schema& schema, const std::string& place, int depth);
  /// What passes both `part` and `schema`.
  SchemaPart with(SchemaPart part, const Schema& schema, const std::string& place);

  /// Notes that the grammar will allow more than the schema does.
  void loosen() { is_exact_ = false; }
  bool is_exact() const { return is_exact_; }

  std::string text_of(const Schema& value);

 private:
  const Schema* keep(Schema schema) { return &made_.emplace_back(std::move(schema)); }
  Schema both(const Schema& one, const Schema& other, const SchemaPart& part);
  void add(SchemaPart& part, std::string_view keyword, const Schema& rule);
  Schema merged_properties(const Schema& ours, const Schema& theirs, const SchemaPart& part);
  Schema common_values(const Schema& ours, const Schema& theirs);
  bool keeps_its_meaning(const SchemaPart& part, const SchemaPart& other);

  SchemaDocument& document_;
  Grammar& grammar_;
  std::deque<Schema> made_;
  int count_ = 0;
  bool is_exact_ = true;
};

// In the steps that Grammar::spend counts.
inline constexpr std::size_t kCostOfSchemaEntry = 32;

}  // namespace chaski::grammar
