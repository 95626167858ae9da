#include "grammar/schema/document.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace chaski::grammar {
namespace {

// The kinds that hold schemas come first.
enum class Holds { Schema, Schemas, NamedSchemas, Definitions, Count, Number, Text, List, Texts };

/// Nothing for a keyword that is a note, or that is checked by itself.
std::optional<Holds> held_by(std::string_view keyword) {
  static const std::map<std::string_view, Holds> all = {{"additionalProperties", Holds::Schema},
                                                        {"contains", Holds::Schema},
                                                        {"else", Holds::Schema},
                                                        {"if", Holds::Schema},
                                                        {"items", Holds::Schema},
                                                        {"not", Holds::Schema},
                                                        {"propertyNames", Holds::Schema},
                                                        {"then", Holds::Schema},
                                                        {"unevaluatedItems", Holds::Schema},
                                                        {"unevaluatedProperties", Holds::Schema},
                                                        {"allOf", Holds::Schemas},
                                                        {"anyOf", Holds::Schemas},
                                                        {"oneOf", Holds::Schemas},
                                                        {"prefixItems", Holds::Schemas},
                                                        {"dependentSchemas", Holds::NamedSchemas},
                                                        {"patternProperties", Holds::NamedSchemas},
                                                        {"properties", Holds::NamedSchemas},
                                                        {"$defs", Holds::Definitions},
                                                        {"definitions", Holds::Definitions},
                                                        {"maxContains", Holds::Count},
                                                        {"maxItems", Holds::Count},
                                                        {"maxLength", Holds::Count},
                                                        {"maxProperties", Holds::Count},
                                                        {"minContains", Holds::Count},
                                                        {"minItems", Holds::Count},
                                                        {"minLength", Holds::Count},
                                                        {"minProperties", Holds::Count},
                                                        {"exclusiveMaximum", Holds::Number},
                                                        {"exclusiveMinimum", Holds::Number},
                                                        {"maximum", Holds::Number},
                                                        {"minimum", Holds::Number},
                                                        {"multipleOf", Holds::Number},
                                                        {"$ref", Holds::Text},
                                                        {"format", Holds::Text},
                                                        {"pattern", Holds::Text},
                                                        {"enum", Holds::List},
                                                        {"required", Holds::Texts}};
  const auto found = all.find(keyword);
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"object", "array", "string", "number", "integer", "boolean", "null"});

bool lists_texts(const Schema& value) {
  return value.is_array() && std::ranges::all_of(value, &Schema::is_string);
}

/// What a value should be, or null if it is that.
const char* wanted_of(const Schema& value, Holds kind) {
  switch (kind) {
    case Holds::Schemas:
    case Holds::List:
      return value.is_array() ? nullptr : "a list";
    case Holds::NamedSchemas:
      return value.is_object() ? nullptr : "an object";
    case Holds::Count:
      return is_of_type(value, "integer") && value >= 0 ? nullptr : "a whole number, 0 or more";
    case Holds::Number:
      return value.is_number() ? nullptr : "a number";
    case Holds::Text:
      return value.is_string() ? nullptr : "a string";
    case Holds::Texts:
      return lists_texts(value) ? nullptr : "a list of strings";
    default:
      return nullptr;
  }
}

void rename_keyword(Schema& schema, const char* from, const char* to) {
  if (!schema.contains(from)) return;
  Schema value = std::move(schema[from]);
  schema.erase(from);
  schema[to] = std::move(value);
}

void rewrite_earlier_drafts(Schema& schema) {
  if (schema.contains("items") && schema["items"].is_array()) {
    rename_keyword(schema, "items", "prefixItems");
    rename_keyword(schema, "additionalItems", "items");
  }
  for (const auto& [flag, bound] :
       {std::pair("exclusiveMinimum", "minimum"), {"exclusiveMaximum", "maximum"}}) {
    if (!schema.contains(flag) || !schema[flag].is_boolean()) continue;
    const bool is_exclusive = schema[flag].get<bool>();
    schema.erase(flag);
    if (is_exclusive) rename_keyword(schema, bound, flag);
  }
  if (!schema.contains("dependencies") || !schema["dependencies"].is_object()) return;
  const Schema dependencies = schema["dependencies"];
  for (const auto& [key, needs] : dependencies.items()) {
    Schema& those = schema[needs.is_array() ? "dependentRequired" : "dependentSchemas"];
    if (those.is_null() || those.is_object()) those[key] = needs;
  }
}

/// The address that `reference` names from the document at `base`.
std::string resolved(const std::string& base, const std::string& reference) {
  if (reference.empty() || reference.starts_with('#')) return base + reference;
  if (reference.find(':') < reference.find_first_of("/#")) return reference;
  if (reference.starts_with('/'))
    return base.substr(0, base.find('/', base.find("://") + 3)) + reference;
  return base.substr(0, base.rfind('/') + 1) +
         reference.substr(reference.starts_with("./") ? 2 : 0);
}

class Resolver {
 public:
  Resolver(Schema& root, std::vector<SchemaDocument::Target>& targets) : targets_(targets) {
    named_[""] = &root;
    index(root, "");
    targets_.push_back({&root, "#"});
    index_of_[&root] = 0;
    open_.push_back(&root);
    for (std::size_t next = 0; next < open_.size(); ++next)
      check(*open_[next], std::string(targets_[next].place));
  }

 private:
  static void for_each_child(Schema& schema, bool with_definitions, const auto& visit) {
    for (auto& [keyword, value] : schema.get_ref<Schema::object_t&>()) {
      const std::optional<Holds> kind = held_by(keyword);
      if (!kind || kind > Holds::Definitions) continue;
      if (kind == Holds::Schema) {
        visit(value, keyword);
      } else if (value.is_structured() && (with_definitions || kind != Holds::Definitions)) {
        for (const auto& [key, child] : value.items())
          visit(child, fmt::format("{}/{:.100}", keyword, key));
      }
    }
  }

  /// Notes each schema's address, and the names that it may be referred to by.
  void index(Schema& schema, std::string base) {
    if (!schema.is_object() || bases_.contains(&schema)) return;
    rewrite_earlier_drafts(schema);
    if (schema.contains("$id") && schema["$id"].is_string()) {
      std::string address = resolved(base, schema["$id"].get<std::string>());
      if (address.size() > kMaxAddressBytes)
        fail("an $id has more than {} bytes", kMaxAddressBytes);
      if (address.ends_with('#')) address.pop_back();
      base = address.substr(0, address.find('#'));
      named_.try_emplace(std::move(address), &schema);
    }
    for (const char* keyword : {"$anchor", "$dynamicAnchor"}) {
      if (schema.contains(keyword) && schema[keyword].is_string())
        named_.try_emplace(base + "#" + schema[keyword].get<std::string>(), &schema);
    }
    const std::string& kept = *(bases_[&schema] = &*addresses_.insert(base).first);
    for_each_child(schema, true, [&](Schema& child, const std::string&) { index(child, kept); });
  }

  /// Only what the root reaches is checked, so a definition that nothing uses may be anything.
  void check(Schema& schema, const std::string& place) {
    if (schema.is_boolean() || !checked_.insert(&schema).second) return;
    if (!schema.is_object()) fail("{:.200} should be a schema, which is an object", place);
    const auto refuse = [&](std::string_view keyword, std::string_view problem) {
      fail("the keyword \"{}\" at {:.200} {}", keyword, place, problem);
    };
    for (const auto& [keyword, value] : schema.get_ref<Schema::object_t&>()) {
      const std::optional<Holds> kind = held_by(keyword);
      if (const char* wanted = kind ? wanted_of(value, *kind) : nullptr)
        refuse(keyword, fmt::format("should be {}", wanted));
      if (keyword == "$dynamicRef" || keyword == "$recursiveRef")
        refuse(keyword, "is not supported");
      if (keyword == "multipleOf" && value <= 0) refuse(keyword, "should be above 0");
      if (keyword == "dependentRequired" &&
          (!value.is_object() || !std::ranges::all_of(value, lists_texts)))
        refuse(keyword, "should have a list of strings for each key");
      if (keyword != "type") continue;
      for (const Schema& type : value.is_array() ? value : Schema::array({value})) {
        if (!type.is_string() || std::ranges::count(kTypeNames, type.get<std::string>()) == 0)
          refuse(keyword, fmt::format("has the unknown value {:.40}", type.dump()));
      }
    }
    if (schema.contains("$ref")) {
      const auto name = schema["$ref"].get<std::string>();
      Schema* target = find(resolved(*bases_.at(&schema), name));
      if (target == nullptr)
        refuse("$ref", fmt::format("names {:.100}, which is not in this schema", name));
      const auto [entry, is_new] = index_of_.try_emplace(target, targets_.size());
      if (is_new) {
        targets_.push_back({target, name.substr(0, kMaxAddressBytes)});
        open_.push_back(target);
      }
      schema["$ref"] = entry->second;
    }
    for_each_child(schema, false, [&](Schema& child, const std::string& name) {
      check(child, fmt::format("{:.300}/{}", place, name));
    });
  }

  Schema* find(const std::string& address) {
    if (const auto named = named_.find(address); named != named_.end()) return named->second;
    const std::size_t hash = address.find('#');
    const auto document = named_.find(address.substr(0, hash));
    if (document == named_.end()) return nullptr;
    try {
      Schema& target =
          document->second->at(Schema::json_pointer(percent_decoded(address.substr(hash + 1))));
      // Indexing a place that holds schemas which are in use could move them.
      if (target.is_object() && !bases_.contains(&target) && holds_indexed(target)) return nullptr;
      index(target, document->first);
      bases_.try_emplace(&target, nullptr);
      return &target;
    } catch (const Schema::exception&) {
      return nullptr;
    }
  }

  bool holds_indexed(const Schema& value) const {
    return bases_.contains(&value) ||
           (value.is_structured() &&
            std::ranges::any_of(value, [&](const Schema& part) { return holds_indexed(part); }));
  }

  static constexpr std::size_t kMaxAddressBytes = 300;

  std::vector<SchemaDocument::Target>& targets_;
  std::map<std::string, Schema*> named_;
  std::set<std::string> addresses_;
  std::map<const Schema*, const std::string*> bases_;
  std::map<const Schema*, std::size_t> index_of_;
  std::vector<Schema*> open_;  ///< the targets, in their order
  std::set<const Schema*> checked_;
};

}  // namespace

SchemaDocument::SchemaDocument(std::string_view text) {
  parse_json(text, "the schema");
  root_ = Schema::parse(text);
  const Resolver resolver(root_, targets_);
}

Schema SchemaDocument::reference_to(const Schema& schema, std::string place) {
  targets_.push_back({&schema, std::move(place)});
  return {{"$ref", targets_.size() - 1}};
}

bool is_of_type(const Schema& value, const Schema& type) {
  if (type.is_array())
    return std::ranges::any_of(type, [&](const Schema& one) { return is_of_type(value, one); });
  if (type == "integer")
    return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
  return type == value.type_name();
}

std::string canonical(const Schema& value) {
  if (value.is_number_float() && is_of_type(value, "integer"))
    return fmt::format("{:.0f}", value.get<double>() + 0.0);
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& [key, part] : value.items())
    parts.push_back((value.is_object() ? Schema(key).dump() : "") + canonical(part));
  if (value.is_object()) std::ranges::sort(parts);
  std::string text = value.is_object() ? "{" : "[";
  for (const std::string& part : parts) text.append(part) += ',';
  return text + "]";
}

}  // namespace chaski::grammar
