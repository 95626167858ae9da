#pragma once

#include <string_view>

#include "base/json.h"

// Checks that no key of a config is ignored unless it is known to be harmless.
namespace chaski::model {

/// Names of keys, separated by spaces.
struct KeyList {
  std::string_view names;

  bool contains(std::string_view key) const;
};

/// Refuses a key of the model's config that chaski would not follow.
[[noreturn]] void refuse_key(const Fields& config, std::string_view key);

/// Refuses the first of `keys` whose value is not false, zero or empty.
void refuse_if_set(const Fields& config, KeyList keys);

/// Refuses a set key that starts with `prefix`, unless the rest of its name is in `known`.
void refuse_unknown_keys(const Fields& config, KeyList known, std::string_view prefix = "");

}  // namespace chaski::model
