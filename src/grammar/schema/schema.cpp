#include "grammar/schema/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "grammar/json_numbers.h"

namespace chaski::grammar {
namespace {

using Schema = nlohmann::ordered_json;
using Names = std::initializer_list<std::string_view>;

constexpr int kMaxSchemaDepth = 200;
constexpr int kMaxSubschemas = 20'000;
constexpr std::size_t kMaxExclusiveBranches = 100;
// In the steps that Grammar::spend counts.
constexpr std::size_t kCostOfSchemaEntry = 32;

// They rule nothing out.
constexpr auto kNotes = std::to_array<std::string_view>(
    {"$comment", "$defs", "$schema", "default", "definitions", "deprecated", "description",
     "discriminator", "example", "examples", "readOnly", "title", "writeOnly"});
constexpr auto kTypedKeywords = std::to_array<std::string_view>(
    {"type", "properties", "required", "additionalProperties", "minProperties", "maxProperties",
     "items", "prefixItems", "minItems", "maxItems", "minLength", "maxLength", "pattern", "format",
     "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"});
constexpr auto kTypes = std::to_array<std::string_view>(
    {"object", "array", "string", "number", "integer", "boolean", "null"});

std::optional<std::string> pattern_of_format(std::string_view format) {
  const std::string leap = R"((0[48]|[2468][048]|[13579][26]))";
  std::string date =
      R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
      leap + "|" + leap + "00)-02-29)";
  std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  if (format == "ipv4") return byte + R"((\.)" + byte + "){3}";
  if (format == "uuid") return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (format == "email")
    return R"([\w%'+-]{1,24}(\.[\w%'+-]{1,16}){0,2}@)"
           R"(([a-zA-Z\d]([a-zA-Z\d-]{0,22}[a-zA-Z\d])?\.){1,3}[a-zA-Z]{2,12})";
  return std::nullopt;
}

bool is_of_type(const Schema& value, const Schema& type) {
  if (type.is_array())
    return std::ranges::any_of(type, [&](const Schema& one) { return is_of_type(value, one); });
  if (type == "integer")
    return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
  return type == value.type_name();
}

/// The same text for values that JSON Schema calls equal, such as 1 and 1.0.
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

class Reader {
 public:
  Reader(const Schema& root, JsonTerms& json, Grammar& grammar)
      : root_(root), json_(json), grammar_(grammar) {}

  Term read(const Schema& schema, const std::string& place, int depth) {
    return read(part_of(schema, place, depth));
  }

 private:
  /// A schema's keywords, without its notes. They point into the root, so nothing is copied.
  struct Part {
    bool has(std::string_view keyword) const { return keywords.contains(keyword); }
    const Schema& operator[](std::string_view keyword) const { return *keywords.at(keyword); }

    std::map<std::string_view, const Schema*> keywords;
    std::string place;
    int depth = 0;
    bool is_false = false;
  };

  Term read(const Part& part) {
    if (part.is_false) return grammar_.choice({});
    if (part.keywords.empty()) return json_.any_value();
    if (part.has("$ref")) return reference(part);
    if (part.has("allOf")) {
      if (list(part, "allOf").size() != 1)
        refuse(part, "allOf", "with more than one schema is not supported");
      return read(merged(part, "allOf", part["allOf"][0], place_of(part, "allOf/0")));
    }
    if (part.has("anyOf") || part.has("oneOf"))
      return branches(part, part.has("anyOf") ? "anyOf" : "oneOf");
    if (part.has("const") || part.has("enum")) return values(part);
    return typed(part);
  }

  [[noreturn]] static void refuse(const Part& part, std::string_view keyword,
                                  std::string_view problem) {
    fail("the keyword \"{:.60}\" at {:.200} {}", keyword, part.place, problem);
  }

  static std::string place_of(const Part& part, std::string_view name) {
    return fmt::format("{:.300}/{:.300}", part.place, name);
  }

  Part part_of(const Schema& schema, const std::string& place, int depth) {
    if (depth > kMaxSchemaDepth)
      fail("the schema nests or refers more than {} levels deep", kMaxSchemaDepth);
    if (++subschemas_ > kMaxSubschemas) fail("the schema has more than {} parts", kMaxSubschemas);
    Part part{{}, place, depth + 1, schema == false};
    if (schema.is_boolean()) return part;
    if (!schema.is_object()) fail("{:.200} should be a schema, which is an object", place);
    for (const auto& [key, value] : schema.get_ref<const Schema::object_t&>()) {
      const bool is_idle = std::ranges::count(kNotes, key) > 0 || key.starts_with("x-") ||
                           (key == "$id" && place == "#") ||
                           (key == "uniqueItems" && value == false);
      grammar_.spend(key.size() + (is_idle ? 1 : 2 * kCostOfSchemaEntry));
      if (!is_idle) part.keywords[key] = &value;
    }
    return part;
  }

  std::string text_of(const Schema& value) {
    std::string text = canonical(value);
    grammar_.spend(text.size() + kCostOfSchemaEntry);
    return text;
  }

  static const Schema& list(const Part& part, const char* keyword) {
    static const Schema none = Schema::array();
    if (!part.has(keyword)) return none;
    if (!part[keyword].is_array()) refuse(part, keyword, "should be a list");
    return part[keyword];
  }

  static int count(const Part& part, const char* keyword, int usual) {
    if (!part.has(keyword)) return usual;
    const Schema& value = part[keyword];
    if (!is_of_type(value, "integer") || value < 0)
      refuse(part, keyword, "should be a whole number, 0 or more");
    return static_cast<int>(std::min<double>(value.get<double>(), kUnbounded));
  }

  static const std::string& text(const Part& part, const char* keyword) {
    if (!part[keyword].is_string()) refuse(part, keyword, "should be a string");
    return part[keyword].get_ref<const std::string&>();
  }

  /// `inner`, with the keywords that stand beside `keyword`.
  Part merged(const Part& part, std::string_view keyword, const Schema& inner,
              const std::string& place) {
    const Part own = part_of(inner, place, part.depth);
    Part both = own;
    if (own.is_false) return both;
    const auto agree_on = [&](std::string_view key) {
      return own.has(key) == part.has(key) &&
             (!own.has(key) || text_of(own[key]) == text_of(part[key]));
    };
    for (const auto& [key, value] : part.keywords) {
      if (key == keyword) continue;
      grammar_.spend(2 * kCostOfSchemaEntry);
      // The first of each pair decides what the second applies to.
      const std::string_view first = key == "additionalProperties" ? "properties"
                                     : key == "items"              ? "prefixItems"
                                                                   : key;
      const std::string_view second = key == "properties"    ? "additionalProperties"
                                      : key == "prefixItems" ? "items"
                                                             : key;
      if ((own.has(first) || own.has(second)) && !(agree_on(key) && agree_on(first)))
        refuse(part, key,
               fmt::format("is also constrained inside \"{}\", which is not supported", keyword));
      both.keywords.emplace(key, value);
    }
    return both;
  }

  Term child(const Part& part, std::string_view name, const Schema& schema) {
    return read(schema, place_of(part, name), part.depth);
  }

  Term child_or_any(const Part& part, const char* keyword) {
    return part.has(keyword) ? child(part, keyword, part[keyword]) : json_.any_value();
  }

  const Schema& target_of(const Part& part) {
    const std::string& name = text(part, "$ref");
    const Schema*& target = targets_[&name];
    try {
      if (target == nullptr && name.starts_with('#'))
        target = &root_.at(Schema::json_pointer(name.substr(1)));
    } catch (const Schema::exception&) {  // NOLINT(bugprone-empty-catch): refused below
    }
    if (target == nullptr)
      refuse(part, "$ref", fmt::format("names {:.100}, which is not in this schema", name));
    return *target;
  }

  Term reference(const Part& part) {
    const Schema& target = target_of(part);
    const std::string place = fmt::format("{:.300}", text(part, "$ref"));
    if (part.keywords.size() > 1) return read(merged(part, "$ref", target, place));
    if (const auto known = references_.find(&target); known != references_.end())
      return known->second;
    const Term placeholder = references_[&target] = grammar_.choice({});
    grammar_.define(placeholder, read(target, place, part.depth));
    return placeholder;
  }

  Term branches(const Part& part, const char* keyword) {
    const Schema& all = list(part, keyword);
    std::vector<Term> choices;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string place = place_of(part, fmt::format("{}/{}", keyword, i));
      choices.push_back(read(merged(part, keyword, all[i], place)));
      for (std::size_t j = 0; j < i && keyword == std::string_view("oneOf"); ++j) {
        if (i >= kMaxExclusiveBranches || !exclude_each_other(part, all[i], all[j]))
          refuse(part, keyword,
                 "is supported only for up to 100 branches that differ in type or in a required "
                 "constant; use anyOf");
      }
    }
    return grammar_.choice(choices);
  }

  /// The value of a key, or null. A schema that is still being read may have any form.
  const Schema* find(const Schema* object, std::string_view key) {
    if (object == nullptr || !object->is_object()) return nullptr;
    grammar_.spend(1 + object->size() / 8);
    const auto found = object->find(key);
    return found == object->end() ? nullptr : &*found;
  }

  /// The canonical texts of a list's items, or of one value.
  const std::set<std::string>& texts_of(const Schema& values, bool is_list) {
    const auto [entry, is_new] = texts_.try_emplace({&values, is_list});
    if (is_new && !is_list) entry->second.insert(text_of(values));
    if (is_new && is_list) {
      for (const Schema& value : values) entry->second.insert(text_of(value));
    }
    return entry->second;
  }

  /// Those that it lists with `const` or `enum`, or null.
  const std::set<std::string>* listed_values(const Schema& schema) {
    if (const Schema* value = find(&schema, "const")) return &texts_of(*value, false);
    const Schema* values = find(&schema, "enum");
    return values != nullptr ? &texts_of(*values, true) : nullptr;
  }

  bool exclude_each_other(const Part& part, const Schema& first, const Schema& second,
                          bool looks_inside = true) {
    const auto resolved = [&](const Schema& schema) -> const Schema& {
      const Schema* name = find(&schema, "$ref");
      return name != nullptr ? target_of({{{"$ref", name}}, part.place}) : schema;
    };
    const Schema &one = resolved(first), &other = resolved(second);
    const std::set<std::string>*ours = listed_values(one), *theirs = listed_values(other);
    if (ours != nullptr && theirs != nullptr) {
      grammar_.spend(ours->size());
      return std::ranges::none_of(*ours,
                                  [&](const std::string& text) { return theirs->contains(text); });
    }
    const auto kind_of = [&](const Schema& schema) -> std::string_view {
      const Schema* type = find(&schema, "type");
      if (type == nullptr || !type->is_string()) return {};
      const std::string_view name = type->get_ref<const std::string&>();
      return name == "integer" ? "number" : name;
    };
    if (kind_of(one).empty() || kind_of(other).empty()) return false;
    if (kind_of(one) != kind_of(other)) return true;
    const Schema *required = find(&one, "required"), *also_required = find(&other, "required");
    if (!looks_inside || kind_of(one) != "object" || required == nullptr ||
        also_required == nullptr)
      return false;
    return std::ranges::any_of(*required, [&](const Schema& key) {
      if (!key.is_string()) return false;
      const auto& name = key.get_ref<const std::string&>();
      grammar_.spend(name.size());
      const Schema* mine = find(find(&one, "properties"), name);
      const Schema* yours = find(find(&other, "properties"), name);
      return mine != nullptr && yours != nullptr &&
             texts_of(*also_required, true).contains(key.dump()) &&
             exclude_each_other(part, *mine, *yours, false);
    });
  }

  Term values(const Part& part) {
    const bool is_constant = part.has("const");
    const Schema& options = list(part, "enum");
    for (const auto& [key, value] : part.keywords) {
      if (key != "const" && key != "enum" && key != "type")
        refuse(part, key,
               fmt::format("is not supported beside \"{}\"", is_constant ? "const" : "enum"));
    }
    const Schema types = part.has("type") ? Schema(types_of(part)) : Schema();
    std::vector<Term> choices;
    const auto add = [&](const Schema& value) {
      grammar_.spend(1);
      if (types.is_null() || is_of_type(value, types))
        choices.push_back(grammar_.literal(value.dump()));
    };
    if (!is_constant) {
      std::ranges::for_each(options, add);
    } else if (!part.has("enum") || texts_of(options, true).contains(text_of(part["const"]))) {
      add(part["const"]);
    }
    return grammar_.choice(choices);
  }

  std::set<std::string> types_of(const Part& part) {
    std::set<std::string> types;
    const auto add = [&](const Schema& type) {
      grammar_.spend(kCostOfSchemaEntry);
      if (!type.is_string() || std::ranges::count(kTypes, type.get<std::string>()) == 0)
        refuse(part, "type", fmt::format("has the unknown value {:.40}", type.dump()));
      types.insert(type.get<std::string>());
    };
    if (!part["type"].is_array()) {
      add(part["type"]);
    } else {
      std::ranges::for_each(part["type"], add);
    }
    return types;
  }

  Term typed(const Part& part) {
    for (const auto& [key, value] : part.keywords) {
      if (std::ranges::count(kTypedKeywords, key) == 0) refuse(part, key, "is not supported");
    }
    const auto has_any = [&](Names keywords) {
      return std::ranges::any_of(keywords,
                                 [&](std::string_view keyword) { return part.has(keyword); });
    };
    const char* implied = has_any({"properties", "required", "additionalProperties",
                                   "minProperties", "maxProperties"})
                              ? "object"
                          : has_any({"items", "prefixItems", "minItems", "maxItems"}) ? "array"
                          : has_any({"minLength", "maxLength", "pattern", "format"})  ? "string"
                                                                                      : "number";
    if (!part.has("type")) return of_type(part, implied);
    const std::set<std::string> types = types_of(part);
    std::vector<Term> choices;
    choices.reserve(types.size());
    for (const std::string& type : types) choices.push_back(of_type(part, type));
    return grammar_.choice(choices);
  }

  Term of_type(const Part& part, const std::string& type) {
    if (type == "object") return object(part);
    if (type == "array") return array(part);
    if (type == "string") return string(part);
    if (type == "null") return grammar_.literal("null");
    if (type == "boolean")
      return grammar_.choice({grammar_.literal("true"), grammar_.literal("false")});
    const bool is_whole = type == "integer";
    return add_number(bounds_of(part, is_whole), is_whole, grammar_);
  }

  static NumberBounds bounds_of(const Part& part, bool is_whole) {
    // `inwards` is 1 for a lower bound and -1 for an upper one.
    const auto bound = [&](const char* keyword, int inwards, bool is_exclusive) -> long double {
      if (!part.has(keyword)) return -inwards * HUGE_VALL;
      const Schema& given = part[keyword];
      if (!given.is_number()) refuse(part, keyword, "should be a number");
      const auto value = given.get<long double>();
      // An integer of more than 64 bits has been rounded, perhaps outwards.
      const bool is_rounded = given.is_number_float() && std::abs(value) >= 0x1p63L;
      if (!is_rounded && !is_exclusive) return value;
      if (!is_rounded && is_whole)
        return inwards > 0 ? std::floor(value) + 1 : std::ceil(value) - 1;
      return std::nextafter(given.get<double>(), inwards * HUGE_VAL);
    };
    NumberBounds bounds{std::max(bound("minimum", 1, false), bound("exclusiveMinimum", 1, true)),
                        std::min(bound("maximum", -1, false), bound("exclusiveMaximum", -1, true))};
    // OpenAPI's formats of integers.
    if (is_whole && part.has("format") &&
        (part["format"] == "int32" || part["format"] == "int64")) {
      const long double half = part["format"] == "int32" ? 0x1p31L : 0x1p63L;
      bounds = {std::max(bounds.least, -half), std::min(bounds.most, half - 1)};
    }
    return bounds;
  }

  Term string(const Part& part) {
    const int shortest = count(part, "minLength", 0),
              longest = count(part, "maxLength", kUnbounded);
    const bool has_format = part.has("format");
    if (!has_format && !part.has("pattern")) return json_.string(shortest, longest);
    if (has_format && part.has("pattern"))
      refuse(part, "pattern", "is not supported beside \"format\"");
    const char* keyword = has_format ? "format" : "pattern";
    const std::optional<std::string> pattern =
        has_format ? pattern_of_format(text(part, keyword)) : text(part, keyword);
    if (!pattern) refuse(part, keyword, "should be date, time, date-time, email, ipv4 or uuid");
    const std::optional<Term> term =
        json_.string_matching(has_format ? "^(" + *pattern + ")$" : *pattern, shortest, longest);
    if (!term)
      refuse(part, keyword,
             "allows lengths that minLength or maxLength rule out; put the bounds into a pattern");
    return *term;
  }

  Term array(const Part& part) {
    std::vector<Term> first;
    for (const Schema& item : list(part, "prefixItems"))
      first.push_back(child(part, fmt::format("prefixItems/{}", first.size()), item));
    return json_.array(first, child_or_any(part, "items"), count(part, "minItems", 0),
                       count(part, "maxItems", kUnbounded));
  }

  Term object(const Part& part) {
    static const Schema none = Schema::object();
    const Schema& properties = part.has("properties") ? part["properties"] : none;
    if (!properties.is_object()) refuse(part, "properties", "should be an object");
    std::set<std::string> required;
    for (const Schema& key : list(part, "required")) {
      if (!key.is_string()) refuse(part, "required", "should list strings");
      grammar_.spend(kCostOfSchemaEntry + key.get_ref<const std::string&>().size());
      required.insert(key.get<std::string>());
    }
    const int always = static_cast<int>(required.size());
    const Term other = child_or_any(part, "additionalProperties");
    std::vector<JsonTerms::Member> members;
    std::vector<std::string> keys;
    const auto add = [&](const std::string& key, Term value, bool is_required) {
      members.push_back({grammar_.literal(Schema(key).dump()), value, is_required});
      keys.push_back(key);
    };
    for (const auto& [key, value] : properties.items())
      add(key, child(part, "properties/" + key, value), required.erase(key) > 0);
    for (const std::string& key : required) add(key, other, true);

    const int fewest = count(part, "minProperties", 0),
              most = count(part, "maxProperties", kUnbounded);
    // Free keys may repeat, and then count once.
    if (fewest > (members.empty() ? 1 : always))
      refuse(part, "minProperties", "is supported only as far as \"required\" ensures it");
    if (std::ssize(members) > most)
      refuse(part, "maxProperties", "is not supported below the count of \"properties\"");
    // A schema that lists its keys gets no others unless it asks for them.
    const bool is_open = part.has("additionalProperties") ? part["additionalProperties"] != false
                                                          : !part.has("properties");
    if (members.empty() && (is_open || fewest > 0)) return json_.map(other, fewest, most);
    if (!is_open) return json_.object(members);
    return json_.object(members, {json_.string_other_than(std::move(keys)), other, false},
                        most == kUnbounded ? most : most - static_cast<int>(members.size()));
  }

  const Schema& root_;
  JsonTerms& json_;
  Grammar& grammar_;
  std::map<const Schema*, Term> references_;
  std::map<const std::string*, const Schema*> targets_;  ///< by the text of a reference
  std::map<std::pair<const Schema*, bool>, std::set<std::string>> texts_;
  int subschemas_ = 0;
};

}  // namespace

Term add_schema(std::string_view schema, JsonTerms& json, Grammar& grammar) {
  parse_json(schema, "the schema");
  const Schema root = Schema::parse(schema);
  return Reader(root, json, grammar).read(root, "#", 0);
}

}  // namespace chaski::grammar
