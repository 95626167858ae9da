#include "grammar/schema/parts.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"

namespace chaski::grammar {
namespace {

constexpr int kMaxSchemaDepth = 200;
constexpr int kMaxSubschemas = 20'000;

// Any keyword that is in none of these lists is a note.
constexpr auto kCombining = std::to_array<std::string_view>({"$ref", "allOf", "anyOf", "oneOf"});
constexpr auto kFollowed = std::to_array<std::string_view>({"type",
                                                            "enum",
                                                            "properties",
                                                            "patternProperties",
                                                            "required",
                                                            "propertyNames",
                                                            "minProperties",
                                                            "additionalProperties",
                                                            "maxProperties",
                                                            "items",
                                                            "prefixItems",
                                                            "minItems",
                                                            "maxItems",
                                                            "uniqueItems",
                                                            "minLength",
                                                            "maxLength",
                                                            "pattern",
                                                            "format",
                                                            "multipleOf",
                                                            "minimum",
                                                            "maximum",
                                                            "exclusiveMinimum",
                                                            "exclusiveMaximum"});
constexpr auto kOnlyChecked = std::to_array<std::string_view>(
    {"not", "contains", "unevaluatedItems", "unevaluatedProperties"});
constexpr auto kAskingForKeys =
    std::to_array<std::string_view>({"if", "dependentRequired", "dependentSchemas"});

bool is_among(std::string_view keyword, std::span<const std::string_view> keywords) {
  return std::ranges::count(keywords, keyword) > 0;
}

Schema common_types(const Schema& ours, const Schema& theirs) {
  Schema types = Schema::array();
  for (const Schema& one : ours) {
    for (const Schema& other : theirs) {
      const bool are_numbers =
          (one == "integer" || one == "number") && (other == "integer" || other == "number");
      const Schema common = one == other ? one : are_numbers ? Schema("integer") : Schema();
      if (!common.is_null() && std::ranges::count(types, common) == 0) types.push_back(common);
    }
  }
  return types;
}

}  // namespace

const Schema& SchemaPart::collection(std::string_view keyword) const {
  static const Schema none = Schema::object();
  return has(keyword) ? (*this)[keyword] : none;
}

int SchemaPart::count(std::string_view keyword, int usual) const {
  if (!has(keyword)) return usual;
  return static_cast<int>(std::min<double>((*this)[keyword].get<double>(), kUnbounded));
}

std::string SchemaPart::place_of(std::string_view name) const {
  return fmt::format("{:.300}/{:.300}", place, name);
}

std::string SchemaParts::text_of(const Schema& value) {
  std::string text = canonical(value);
  grammar_.spend(text.size() + kCostOfSchemaEntry);
  return text;
}

SchemaPart SchemaParts::of(const Schema& schema, const std::string& place, int depth) {
  if (depth > kMaxSchemaDepth)
    fail("the schema nests or refers more than {} levels deep", kMaxSchemaDepth);
  if (++count_ > kMaxSubschemas) fail("the schema has more than {} parts", kMaxSubschemas);
  SchemaPart part{.place = place, .depth = depth + 1, .is_false = schema == false};
  if (schema.is_boolean()) return part;
  for (const auto& [key, value] : schema.get_ref<const Schema::object_t&>()) {
    grammar_.spend(key.size() + kCostOfSchemaEntry);
    part.may_need_other_keys |= is_among(key, kAskingForKeys);
    if (is_among(key, kOnlyChecked) || is_among(key, kAskingForKeys)) loosen();
    if (key == "const") {
      text_of(value);
      add(part, "enum", *keep(Schema::array({value})));
    } else if ((is_among(key, kFollowed) || is_among(key, kCombining)) &&
               (key != "uniqueItems" || value == true)) {
      add(part, key, value);
    }
  }
  return part;
}

SchemaPart SchemaParts::with(SchemaPart part, const Schema& schema, const std::string& place) {
  const SchemaPart other = of(schema, place, part.depth);
  if (!keeps_its_meaning(part, other) || !keeps_its_meaning(other, part)) loosen();
  grammar_.spend((part.keywords.size() + part.also.size()) * kCostOfSchemaEntry);
  for (const auto& [keyword, rule] : other.keywords) add(part, keyword, *rule);
  part.place = other.place;
  part.depth = other.depth;
  part.is_false |= other.is_false;
  part.may_need_other_keys |= other.may_need_other_keys;
  return part;
}

/// `additionalProperties` and `items` apply to what their own schema does not list, so another
/// schema's lists would free some values from them.
bool SchemaParts::keeps_its_meaning(const SchemaPart& part, const SchemaPart& other) {
  if (part.has("items") &&
      other.collection("prefixItems").size() > part.collection("prefixItems").size())
    return false;
  if (!part.has("additionalProperties") || part["additionalProperties"] == true) return true;
  const Schema &ours = part.collection("properties"), &theirs = other.collection("properties");
  grammar_.spend(ours.size() * theirs.size());
  return !other.has("patternProperties") &&
         std::ranges::all_of(theirs.get_ref<const Schema::object_t&>(),
                             [&](const auto& entry) { return ours.contains(entry.first); });
}

Schema SchemaParts::both(const Schema& one, const Schema& other, const SchemaPart& part) {
  grammar_.spend(2 * part.place.size());
  return {{"allOf", Schema::array({document_.reference_to(one, part.place),
                                   document_.reference_to(other, part.place)})}};
}

Schema SchemaParts::merged_properties(const Schema& ours, const Schema& theirs,
                                      const SchemaPart& part) {
  grammar_.spend((ours.size() + theirs.size()) *
                 (ours.size() + theirs.size() + part.place.size() + 8 * kCostOfSchemaEntry));
  Schema all = Schema::object();
  for (const auto& [key, value] : ours.get_ref<const Schema::object_t&>()) {
    grammar_.spend(key.size());
    all[key] = theirs.contains(key) ? both(value, theirs[key], part)
                                    : document_.reference_to(value, part.place);
  }
  for (const auto& [key, value] : theirs.get_ref<const Schema::object_t&>()) {
    grammar_.spend(key.size());
    if (!ours.contains(key)) all[key] = document_.reference_to(value, part.place);
  }
  return all;
}

Schema SchemaParts::common_values(const Schema& ours, const Schema& theirs) {
  std::set<std::string> texts;
  for (const Schema& value : theirs) texts.insert(text_of(value));
  Schema common = Schema::array();
  for (const Schema& value : ours) {
    if (texts.contains(text_of(value))) common.push_back(value);
  }
  return common;
}

void SchemaParts::add(SchemaPart& part, std::string_view keyword, const Schema& rule) {
  const auto [entry, is_new] = part.keywords.try_emplace(keyword, &rule);
  const Schema*& own = entry->second;
  if (is_new || own == &rule) return;
  if (is_among(keyword, kCombining)) {
    text_of(rule);
    part.also.push_back(keep({{keyword, rule}}));
  } else if (keyword == "type") {
    grammar_.spend(own->size() * rule.size());
    own = keep(common_types(*own, rule));
  } else if (keyword == "enum") {
    own = keep(common_values(*own, rule));
  } else if (keyword == "properties") {
    own = keep(merged_properties(*own, rule, part));
  } else if (keyword == "required") {
    Schema keys = *own;
    keys.insert(keys.end(), rule.begin(), rule.end());
    text_of(keys);
    own = keep(std::move(keys));
  } else if (keyword == "items" || keyword == "additionalProperties" ||
             keyword == "propertyNames") {
    if (*own != false) own = rule == false ? &rule : keep(both(*own, rule, part));
  } else if (keyword.starts_with("min") || keyword == "exclusiveMinimum") {
    if (rule.get<long double>() > own->get<long double>()) own = &rule;
  } else if (keyword.starts_with("max") || keyword == "exclusiveMaximum") {
    if (rule.get<long double>() < own->get<long double>()) own = &rule;
  } else if (text_of(*own) != text_of(rule)) {
    loosen();
  }
}

}  // namespace chaski::grammar
