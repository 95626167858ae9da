#include "grammar/schema/validator.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "text/python_strings.h"

namespace chaski::grammar {
namespace {

// Other requests wait meanwhile. A step takes some tens of nanoseconds.
constexpr std::size_t kMaxCheckSteps = 2'000'000;
constexpr std::uint32_t kStepsOfShortSearch = 128;
constexpr int kMaxCheckDepth = 400;

bool is_multiple(const Schema& value, const Schema& step) {
  const auto number = value.get<long double>(), unit = step.get<long double>();
  if (std::fmod(number, unit) == 0) return true;
  if (unit == std::trunc(unit)) return false;
  // A decimal such as 0.01 has no exact double.
  const auto is_near_whole = [](long double times) {
    constexpr long double kRounding = 2 * std::numeric_limits<double>::epsilon();
    return times < 1e14L && std::abs(times - std::round(times)) <= kRounding * times;
  };
  return is_near_whole(std::abs(number) / unit) ||
         (number == std::trunc(number) && is_near_whole(1 / unit));
}

bool passes_as_number(const Schema& value, const std::string& keyword, const Schema& rule) {
  if (!rule.is_number()) return true;
  const auto number = value.get<long double>(), bound = rule.get<long double>();
  if (keyword == "minimum") return number >= bound;
  if (keyword == "maximum") return number <= bound;
  if (keyword == "exclusiveMinimum") return number > bound;
  if (keyword == "exclusiveMaximum") return number < bound;
  return keyword != "multipleOf" || is_multiple(value, rule);
}

/// An absent one is an empty object, which lists nothing and which every value passes.
const Schema& rule_of(const Schema& schema, const char* keyword) {
  static const Schema empty = Schema::object();
  return schema.contains(keyword) ? schema[keyword] : empty;
}

const std::pair<const std::string, Schema>& member_at(const Schema& object, std::size_t index) {
  return *(object.get_ref<const Schema::object_t&>().begin() + static_cast<std::ptrdiff_t>(index));
}

}  // namespace

std::optional<std::string> Validator::find_miss(const Schema& value, const Schema& schema) {
  Judged judged;
  if (passes(value, schema, judged)) return std::nullopt;
  return fmt::format("the value at #{:.200} fails \"{}\"", missed_place_, missed_keyword_);
}

void Validator::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > kMaxCheckSteps) fail("checking a value takes more than {} steps", kMaxCheckSteps);
}

std::string Validator::text_of(const Schema& value) {
  std::string text = canonical(value);
  spend(1 + text.size() / 8);
  return text;
}

bool Validator::matches(const std::string& pattern, const std::string& text) {
  auto known = patterns_.find(pattern);
  if (known == patterns_.end()) {
    spend(kStepsOfShortSearch + 8 * pattern.size());
    known = patterns_.emplace(pattern, text::Pattern::of_schema(pattern)).first;
  }
  // A search does not tell how many steps it took, so it pays for the limit that it needed.
  for (std::uint32_t steps = kStepsOfShortSearch;; steps *= 4) {
    spend(steps + text.size() / 16);
    if (const std::optional<bool> is_found = known->second.is_in(text, steps)) return *is_found;
  }
}

bool Validator::passes(const Schema& value, const Schema& schema, Judged& judged) {
  const auto miss = [&](const std::string& keyword) {
    if (missed_keyword_.empty()) missed_keyword_ = keyword;
    return false;
  };
  missed_keyword_.clear();
  missed_place_.clear();
  if (schema.is_boolean()) return schema.get<bool>();
  if (depth_ == kMaxCheckDepth) fail("the schema refers more than {} levels deep", kMaxCheckDepth);
  spend(schema.size() * (1 + schema.size() / 8 + value.size()));
  ++depth_;
  Judged own;
  const auto& keywords = schema.get_ref<const Schema::object_t&>();
  auto failed = std::ranges::find_if_not(
      keywords, [&](const auto& entry) { return passes_keyword(value, entry.first, schema, own); });
  bool is_passed = failed == keywords.end() || miss(failed->first);
  const char* for_rest = value.is_array() ? "unevaluatedItems" : "unevaluatedProperties";
  if (value.is_structured() && schema.contains(for_rest)) {
    for (std::size_t index = 0; is_passed && index < value.size(); ++index) {
      is_passed =
          own.contains(index) || passes_part(value, index, schema[for_rest], own) || miss(for_rest);
    }
  }
  --depth_;
  if (is_passed) judged.merge(own);
  return is_passed;
}

bool Validator::passes_part(const Schema& value, std::size_t index, const Schema& schema,
                            Judged& judged) {
  Judged inner;
  if (passes(value.is_array() ? value[index] : member_at(value, index).second, schema, inner)) {
    judged.insert(index);
    return true;
  }
  const std::string name = value.is_array() ? std::to_string(index) : member_at(value, index).first;
  missed_place_ = "/" + name + missed_place_;
  return false;
}

bool Validator::passes_keyword(const Schema& value, const std::string& keyword,
                               const Schema& schema, Judged& judged) {
  // A miss inside a branch that the schema could do without is forgotten here.
  missed_keyword_.clear();
  missed_place_.clear();
  const Schema& rule = schema[keyword];
  if (keyword == "type") return is_of_type(value, rule);
  if (keyword == "const") return text_of(value) == text_of(rule);
  if (keyword == "enum") {
    const std::string text = text_of(value);
    return std::ranges::any_of(rule, [&](const Schema& one) { return text_of(one) == text; });
  }
  if (!passes_combination(value, keyword, schema, judged)) return false;
  if (value.is_number()) return passes_as_number(value, keyword, rule);
  if (value.is_string())
    return passes_as_string(value.get_ref<const std::string&>(), keyword, rule);
  if (value.is_array()) return passes_as_array(value, keyword, schema, judged);
  return !value.is_object() || passes_as_object(value, keyword, schema, judged);
}

bool Validator::passes_combination(const Schema& value, const std::string& keyword,
                                   const Schema& schema, Judged& judged) {
  const Schema& rule = schema[keyword];
  const auto passes_branch = [&](const Schema& branch) { return passes(value, branch, judged); };
  if (keyword == "$ref") return passes_branch(*document_.target(rule).schema);
  if (keyword == "allOf") return std::ranges::all_of(rule, passes_branch);
  if (keyword == "if") return passes_branch(rule_of(schema, passes_branch(rule) ? "then" : "else"));
  bool is_passed = true;
  if (keyword == "anyOf") is_passed = std::ranges::count_if(rule, passes_branch) > 0;
  if (keyword == "oneOf") is_passed = std::ranges::count_if(rule, passes_branch) == 1;
  if (Judged ignored; keyword == "not") is_passed = !passes(value, rule, ignored);
  missed_keyword_.clear();
  missed_place_.clear();
  return is_passed;
}

bool Validator::passes_as_string(const std::string& text, const std::string& keyword,
                                 const Schema& rule) {
  if (keyword == "pattern") return matches(rule.get_ref<const std::string&>(), text);
  if (keyword != "minLength" && keyword != "maxLength") return true;
  spend(text.size() / 16);
  const auto length = static_cast<double>(text::count_characters(text));
  return keyword == "minLength" ? length >= rule.get<double>() : length <= rule.get<double>();
}

bool Validator::passes_as_array(const Schema& value, const std::string& keyword,
                                const Schema& schema, Judged& judged) {
  const Schema& rule = schema[keyword];
  const auto size = static_cast<double>(value.size());
  if (keyword == "minItems") return size >= rule.get<double>();
  if (keyword == "maxItems") return size <= rule.get<double>();
  if (keyword == "uniqueItems" && rule == true) {
    std::set<std::string> seen;
    return std::ranges::all_of(value,
                               [&](const Schema& one) { return seen.insert(text_of(one)).second; });
  }
  if (keyword == "contains") {
    double found = 0;
    for (std::size_t index = 0; index < value.size(); ++index)
      found += passes_part(value, index, rule, judged) ? 1 : 0;
    missed_keyword_.clear();
    missed_place_.clear();
    return found >= schema.value("minContains", 1.0) && found <= schema.value("maxContains", size);
  }
  if (keyword != "items" && keyword != "prefixItems") return true;
  const std::size_t listed = rule_of(schema, "prefixItems").size();
  for (std::size_t index = 0; index < value.size(); ++index) {
    if ((keyword == "items") != (index >= listed)) continue;
    if (!passes_part(value, index, index < listed ? rule[index] : rule, judged)) return false;
  }
  return true;
}

bool Validator::passes_as_object(const Schema& value, const std::string& keyword,
                                 const Schema& schema, Judged& judged) {
  const Schema& rule = schema[keyword];
  const auto has_all = [&](const Schema& keys) {
    spend(keys.size() * (1 + value.size() / 8));
    return std::ranges::all_of(
        keys, [&](const Schema& key) { return value.contains(key.get_ref<const std::string&>()); });
  };
  if (keyword == "minProperties") return static_cast<double>(value.size()) >= rule.get<double>();
  if (keyword == "maxProperties") return static_cast<double>(value.size()) <= rule.get<double>();
  if (keyword == "required") return has_all(rule);

  const Schema& listed = rule_of(schema, "properties");
  const auto& patterns = rule_of(schema, "patternProperties").get_ref<const Schema::object_t&>();
  const auto passes_member = [&](const std::string& key, std::size_t index) {
    spend((listed.size() + rule.size()) / 8);
    const auto fits = [&](const auto& entry) { return matches(entry.first, key); };
    if (Judged ignored; keyword == "propertyNames") return passes(Schema(key), rule, ignored);
    if (keyword == "dependentRequired") return !rule.contains(key) || has_all(rule[key]);
    if (keyword == "dependentSchemas")
      return !rule.contains(key) || passes(value, rule[key], judged);
    if (keyword == "properties")
      return !rule.contains(key) || passes_part(value, index, rule[key], judged);
    if (keyword == "patternProperties") {
      return std::ranges::all_of(patterns, [&](const auto& entry) {
        return !fits(entry) || passes_part(value, index, entry.second, judged);
      });
    }
    return keyword != "additionalProperties" || listed.contains(key) ||
           std::ranges::any_of(patterns, fits) || passes_part(value, index, rule, judged);
  };
  for (std::size_t index = 0; index < value.size(); ++index) {
    if (!passes_member(member_at(value, index).first, index)) return false;
  }
  return true;
}

}  // namespace chaski::grammar
