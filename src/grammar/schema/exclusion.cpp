#include "grammar/schema/exclusion.h"

#include <algorithm>

namespace chaski::grammar {

bool Exclusion::holds_among(const Schema& branches) {
  constexpr std::size_t kMaxBranches = 100;
  if (branches.size() > kMaxBranches) return false;
  for (std::size_t i = 0; i < branches.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (!exclude_each_other(branches[i], branches[j], true)) return false;
    }
  }
  return true;
}

/// The value of a key, or null.
const Schema* Exclusion::find(const Schema* object, std::string_view key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  grammar_.spend(1 + object->size() / 8);
  const auto found = object->find(key);
  return found == object->end() ? nullptr : &*found;
}

/// The canonical texts of a list's items, or of one value.
const std::set<std::string>& Exclusion::texts_of(const Schema& values, bool is_list) {
  const auto [entry, is_new] = texts_.try_emplace({&values, is_list});
  if (is_new && !is_list) entry->second.insert(parts_.text_of(values));
  if (is_new && is_list) {
    for (const Schema& value : values) entry->second.insert(parts_.text_of(value));
  }
  return entry->second;
}

/// Those that a schema lists with `const` or `enum`, or null.
const std::set<std::string>* Exclusion::listed_values(const Schema& schema) {
  if (const Schema* value = find(&schema, "const")) return &texts_of(*value, false);
  const Schema* values = find(&schema, "enum");
  return values != nullptr ? &texts_of(*values, true) : nullptr;
}

bool Exclusion::exclude_each_other(const Schema& first, const Schema& second, bool looks_inside) {
  const auto resolved = [&](const Schema* schema) {
    const Schema* reference = find(schema, "$ref");
    return reference != nullptr ? document_.target(*reference).schema : schema;
  };
  const Schema &one = *resolved(&first), &other = *resolved(&second);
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
  if (!looks_inside || kind_of(one) != "object" || required == nullptr || also_required == nullptr)
    return false;
  return std::ranges::any_of(*required, [&](const Schema& key) {
    const auto& name = key.get_ref<const std::string&>();
    grammar_.spend(name.size());
    const Schema* mine = find(find(&one, "properties"), name);
    const Schema* yours = find(find(&other, "properties"), name);
    return mine != nullptr && yours != nullptr &&
           texts_of(*also_required, true).contains(key.dump()) &&
           exclude_each_other(*mine, *yours, false);
  });
}

}  // namespace chaski::grammar
