#include "reply/parameter_types.h"

#include <vector>

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace chaski::reply {
namespace {

// References may go round in a circle.
constexpr std::size_t kMaxAlternatives = 64;

/// The schema, and those that it refers to or combines.
std::vector<const Json*> alternatives_of(const Json& schema, const Json& root) {
  std::vector<const Json*> all = {&schema};
  for (std::size_t i = 0; i < all.size() && i < kMaxAlternatives; ++i) {
    const Json& one = *all[i];
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      if (!one.contains(keyword)) continue;
      for (const Json& branch : one[keyword]) all.push_back(&branch);
    }
    try {
      if (one.contains("$ref"))
        all.push_back(&root.at(Json::json_pointer(one["$ref"].get<std::string>().erase(0, 1))));
    } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): it says nothing of types
    }
  }
  return all;
}

void add_types(const Json& schema, const Json& root, ParameterTypes::Names& types) {
  for (const Json* one : alternatives_of(schema, root)) {
    if (one->contains("const")) types.emplace(one->at("const").type_name());
    if (one->contains("enum")) {
      for (const Json& value : one->at("enum")) types.emplace(value.type_name());
    }
    if (!one->contains("type")) continue;
    for (const Json& type : one->at("type")) {
      if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
    }
  }
}

}  // namespace

ParameterTypes::ParameterTypes(std::string_view schema) {
  const Json root = Json::parse(schema, nullptr, false);
  for (const Json* object : alternatives_of(root, root)) {
    if (object->contains("additionalProperties"))
      add_types(object->at("additionalProperties"), root, others_);
    if (!object->contains("properties")) continue;
    for (const auto& [key, value] : object->at("properties").items())
      add_types(value, root, listed_[key]);
  }
}

const ParameterTypes::Names& ParameterTypes::of(const std::string& key) const {
  const auto found = listed_.find(key);
  return found == listed_.end() ? others_ : found->second;
}

}  // namespace chaski::reply
