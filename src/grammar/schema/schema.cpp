#include "grammar/schema/schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/json/numbers.h"
#include "grammar/schema/exclusion.h"
#include "grammar/schema/formats.h"
#include "grammar/schema/parts.h"
#include "grammar/schema/validator.h"

namespace chaski::grammar {
namespace {

NumberBounds bounds_of(const SchemaPart& part, bool is_whole) {
  // `inwards` is 1 for a lower bound and -1 for an upper one.
  const auto bound = [&](const char* keyword, int inwards, bool is_exclusive) -> long double {
    if (!part.has(keyword)) return -inwards * HUGE_VALL;
    const Schema& given = part[keyword];
    const auto value = given.get<long double>();
    // An integer of more than 64 bits has been rounded, perhaps outwards.
    const bool is_rounded = given.is_number_float() && std::abs(value) >= 0x1p63L;
    if (!is_rounded && !is_exclusive) return value;
    if (!is_rounded && is_whole) return inwards > 0 ? std::floor(value) + 1 : std::ceil(value) - 1;
    return std::nextafter(given.get<double>(), inwards * HUGE_VAL);
  };
  NumberBounds bounds{std::max(bound("minimum", 1, false), bound("exclusiveMinimum", 1, true)),
                      std::min(bound("maximum", -1, false), bound("exclusiveMaximum", -1, true))};
  // OpenAPI's formats of integers.
  if (is_whole && part.has("format") && (part["format"] == "int32" || part["format"] == "int64")) {
    const long double half = part["format"] == "int32" ? 0x1p31L : 0x1p63L;
    bounds = {std::max(bounds.least, -half), std::min(bounds.most, half - 1)};
  }
  return bounds;
}

/// A schema that names no type gets values of the one that its keywords are for.
const char* implied_type(const SchemaPart& part) {
  const auto has_any = [&](std::initializer_list<std::string_view> keywords) {
    return std::ranges::any_of(keywords,
                               [&](std::string_view keyword) { return part.has(keyword); });
  };
  if (has_any({"properties", "patternProperties", "required", "additionalProperties",
               "propertyNames", "minProperties", "maxProperties"}))
    return "object";
  if (has_any({"items", "prefixItems", "minItems", "maxItems", "uniqueItems"})) return "array";
  return has_any({"minLength", "maxLength", "pattern", "format"}) ? "string" : "number";
}

class Reader {
 public:
  Reader(std::string_view schema, Grammar& grammar, bool keys_may_come_late)
      : grammar_(grammar), keys_may_come_late_(keys_may_come_late), document_(schema) {}

  SchemaTerm whole(JsonTerms& json) {
    const Term term = read(parts_.of(document_.root(), "#", 0), json);
    return {term, parts_.is_exact()};
  }

 private:
  Term read(SchemaPart part, JsonTerms& json) {
    if (part.is_false) return grammar_.choice({});
    if (const Schema* name = take(part, "$ref")) return reference(std::move(part), *name, json);
    if (const Schema* all = take(part, "allOf")) {
      for (const Schema& one : *all) part.also.push_back(&one);
    }
    if (!part.also.empty()) {
      const Schema& next = *part.also.front();
      part.also.erase(part.also.begin());
      return read(parts_.with(part, next, part.place), json);
    }
    if (const Schema* any = take(part, "anyOf")) return branches(part, *any, json);
    if (const Schema* one = take(part, "oneOf")) {
      if (!exclusion_.holds_among(*one)) parts_.loosen();
      return branches(part, *one, json);
    }
    if (part.keywords.empty()) return json.any_value();
    std::vector<Term> choices;
    if (part.has("enum")) {
      for (const Schema* value : listed_values(part)) choices.push_back(json.constant(*value));
    } else if (!part.has("type")) {
      choices.push_back(of_type(part, implied_type(part), json));
    } else {
      grammar_.spend(part["type"].size() * kCostOfSchemaEntry);
      for (const std::string& type :
           std::set<std::string>(part["type"].begin(), part["type"].end()))
        choices.push_back(of_type(part, type, json));
    }
    return grammar_.choice(choices);
  }

  static const Schema* take(SchemaPart& part, std::string_view keyword) {
    const auto entry = part.keywords.extract(keyword);
    return entry ? entry.mapped() : nullptr;
  }

  Term child(const SchemaPart& part, std::string_view name, const Schema& schema, JsonTerms& json) {
    return read(parts_.of(schema, part.place_of(name), part.depth), json.inner());
  }

  Term child_or_any(const SchemaPart& part, const char* keyword, JsonTerms& json) {
    return part.has(keyword) ? child(part, keyword, part[keyword], json) : json.inner().any_value();
  }

  Term reference(SchemaPart rest, const Schema& name, JsonTerms& json) {
    const auto [target, place] = document_.target(name);
    if (!rest.keywords.empty() || !rest.also.empty())
      return read(parts_.with(std::move(rest), *target, place), json);
    const auto [entry, is_new] = references_.try_emplace({target, &json});
    if (!is_new) return entry->second;
    const Term placeholder = entry->second = grammar_.choice({});
    grammar_.define(placeholder, read(parts_.of(*target, place, rest.depth), json));
    return placeholder;
  }

  Term branches(const SchemaPart& rest, const Schema& all, JsonTerms& json) {
    std::vector<Term> choices;
    for (const Schema& branch : all)
      choices.push_back(read(parts_.with(rest, branch, rest.place), json));
    return grammar_.choice(choices);
  }

  /// The values of a part's `enum` that pass its other keywords.
  std::vector<const Schema*> listed_values(const SchemaPart& part) {
    Schema others = Schema::object();
    for (const auto& [keyword, rule] : part.keywords) {
      if (keyword == "enum") continue;
      parts_.text_of(*rule);
      others[std::string(keyword)] = *rule;
    }
    std::vector<const Schema*> values;
    for (const Schema& value : part["enum"]) {
      grammar_.spend(1);
      if (!validator_.find_miss(value, others)) values.push_back(&value);
    }
    return values;
  }

  /// All values that pass a schema, if it lists them, itself or by one reference.
  std::optional<std::vector<const Schema*>> values_of(const Schema& schema, int depth) {
    SchemaPart part = parts_.of(schema, "", depth);
    if (const Schema* name = take(part, "$ref"))
      part = parts_.with(part, *document_.target(*name).schema, "");
    if (!part.has("enum")) return std::nullopt;
    std::vector<const Schema*> values = listed_values(part);
    std::set<std::string> seen;
    std::erase_if(values,
                  [&](const Schema* value) { return !seen.insert(parts_.text_of(*value)).second; });
    return values;
  }

  Term of_type(const SchemaPart& part, const std::string& type, JsonTerms& json) {
    if (type == "string") return string(part, json);
    if (type == "null") return json.constant(nullptr);
    if (type == "boolean") return grammar_.choice({json.constant(true), json.constant(false)});
    return json.framed(type == "object"  ? object(part, json)
                       : type == "array" ? array(part, json)
                                         : number(part, type == "integer"));
  }

  Term number(const SchemaPart& part, bool is_whole) {
    const NumberBounds bounds = bounds_of(part, is_whole);
    if (part.has("multipleOf")) {
      const auto step = part["multipleOf"].get<double>();
      if (const std::optional<Term> term = add_multiples(bounds, step, is_whole, grammar_))
        return *term;
      parts_.loosen();
    }
    return add_number(bounds, is_whole, grammar_);
  }

  /// A pattern rules, unless a grammar can follow a format better.
  Term string(const SchemaPart& part, JsonTerms& json) {
    const int shortest = part.count("minLength", 0), longest = part.count("maxLength", kUnbounded);
    std::optional<JsonTerms::Matching> found;
    if (part.has("pattern")) {
      const auto& pattern = part["pattern"].get_ref<const std::string&>();
      found = json.string_matching(pattern, shortest, longest);
      if (found && found->is_exact) return found->term;
      // It refuses a pattern that the final check could not use either.
      text::Pattern::of_schema(pattern);
      parts_.loosen();
    }
    if (const std::optional<std::string> pattern =
            part.has("format") ? pattern_of_format(part["format"].get<std::string>(), longest)
                               : std::nullopt)
      found = json.string_matching(*pattern, shortest, longest);
    if (found && !found->is_exact) parts_.loosen();
    return found ? found->term : json.string(shortest, longest);
  }

  Term array(const SchemaPart& part, JsonTerms& json) {
    constexpr std::size_t kMaxSetMembers = 8;
    const int fewest = part.count("minItems", 0), most = part.count("maxItems", kUnbounded);
    std::vector<Term> first;
    for (const Schema& item : part.collection("prefixItems"))
      first.push_back(child(part, fmt::format("prefixItems/{}", first.size()), item, json));
    const Term rest = child_or_any(part, "items", json);
    if (!part.has("uniqueItems") || most < 2) return json.array(first, rest, fewest, most);
    const auto values =
        first.empty() && part.has("items") ? values_of(part["items"], part.depth) : std::nullopt;
    if (!values || values->size() > kMaxSetMembers) {
      parts_.loosen();
      return json.array(first, rest, fewest, most);
    }
    // The item's other keywords may rule out some of the listed values.
    std::vector<Term> members;
    for (const Schema* value : *values) {
      if (!validator_.find_miss(*value, part["items"]))
        members.push_back(json.inner().constant(*value));
    }
    return json.array_of_distinct(members, fewest, most);
  }

  /// The members that a schema names, with the keys that `propertyNames` lists if it has no others.
  std::vector<JsonTerms::Member> named_members(const SchemaPart& part, Term other, JsonTerms& json,
                                               bool& lists_all_keys) {
    std::set<std::string> required;
    for (const Schema& key : part.collection("required")) {
      grammar_.spend(kCostOfSchemaEntry + key.get_ref<const std::string&>().size());
      required.insert(key.get<std::string>());
    }
    std::vector<JsonTerms::Member> members;
    const auto add = [&](const std::string& key, Term value) {
      const bool is_required = required.erase(key) > 0;
      const bool is_barred =
          part.has("propertyNames") && validator_.find_miss(Schema(key), part["propertyNames"]);
      members.push_back({key, is_barred ? grammar_.choice({}) : value, is_required});
    };
    for (const auto& [key, value] : part.collection("properties").items())
      add(key, child(part, "properties/" + key, value, json));
    const auto keys = members.empty() && part.has("propertyNames")
                          ? values_of(part["propertyNames"], part.depth)
                          : std::nullopt;
    lists_all_keys = keys.has_value();
    for (const Schema* key : keys.value_or(std::vector<const Schema*>())) {
      if (key->is_string()) add(key->get<std::string>(), other);
    }
    while (!required.empty()) add(std::string(*required.begin()), other);
    return members;
  }

  /// The key and the value of an object whose schema names no member, but has one rule for keys.
  std::optional<Term> ruled_member(const SchemaPart& part, Term other, JsonTerms& json) {
    const Schema& patterns = part.collection("patternProperties");
    if (!json.has_string_keys() || patterns.size() + (part.has("propertyNames") ? 1 : 0) != 1)
      return std::nullopt;
    static const Schema any_string = {{"type", "string"}};
    const Schema rule = patterns.empty() ? Schema() : Schema{{"pattern", patterns.begin().key()}};
    const SchemaPart key = parts_.with(parts_.of(any_string, part.place, part.depth),
                                       patterns.empty() ? part["propertyNames"] : rule, part.place);
    return json.member(
        read(key, json.inner()),
        patterns.empty() ? other : child(part, "patternProperties", patterns.front(), json));
  }

  Term object(const SchemaPart& part, JsonTerms& json) {
    const Term other = child_or_any(part, "additionalProperties", json);
    bool lists_all_keys = false;
    const Term unlisted = part.has("patternProperties") ? json.inner().any_value() : other;
    std::vector<JsonTerms::Member> members = named_members(part, unlisted, json, lists_all_keys);
    const int fewest = part.count("minProperties", 0),
              most = part.count("maxProperties", kUnbounded);
    const auto always = std::ranges::count_if(members, &JsonTerms::Member::is_required);
    // Free keys may repeat, and then count once.
    if (fewest > (members.empty() ? 1 : always) || std::ssize(members) > most) parts_.loosen();

    // A schema that lists its keys gets no others unless it asks for them.
    bool is_open = part.has("additionalProperties")
                       ? part["additionalProperties"] != false
                       : !part.has("properties") || part.may_need_other_keys;
    is_open = !lists_all_keys &&
              (is_open || part.has("patternProperties") || fewest > std::ssize(members));
    if (members.empty() && is_open) {
      if (const std::optional<Term> member = ruled_member(part, other, json))
        return json.map(*member, fewest, most);
    }
    if (part.has("patternProperties") || (is_open && part.has("propertyNames"))) parts_.loosen();
    if (members.empty() && (is_open || fewest > 0))
      return json.map(json.member(json.key_other_than({}), unlisted), fewest, most);

    std::vector<Term> late;
    std::vector<std::string> keys;
    for (const auto& [key, value, is_required] : members) {
      keys.push_back(key);
      if (keys_may_come_late_ && !is_required && members.size() > 1)
        late.push_back(json.member(json.key(key), value));
    }
    int max_late = static_cast<int>(late.size());
    if (is_open) {
      late.push_back(json.member(json.key_other_than(std::move(keys)), unlisted));
      max_late = most == kUnbounded ? most : most - static_cast<int>(members.size());
    }
    return json.object(std::move(members), grammar_.choice(late), max_late);
  }

  Grammar& grammar_;
  const bool keys_may_come_late_;
  SchemaDocument document_;
  SchemaParts parts_{document_, grammar_};
  Exclusion exclusion_{document_, parts_, grammar_};
  Validator validator_{document_};
  std::map<std::pair<const Schema*, const JsonTerms*>, Term> references_;
};

}  // namespace

SchemaTerm add_schema(std::string_view schema, JsonTerms& json, Grammar& grammar,
                      bool keys_may_come_late) {
  return Reader(schema, grammar, keys_may_come_late).whole(json);
}

}  // namespace chaski::grammar
