#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "base/json.h"

// Reads a config's sizes, and checks that no key is ignored unless it is known to be harmless.
namespace chaski::model {

/// A size, which must be positive and not absurd.
int read_size(const Fields& config, std::string_view key, std::optional<int> usual = {});

/// The first of `keys` that the config has, as by `read_size`.
int read_any_size(const Fields& config, std::initializer_list<std::string_view> keys,
                  std::optional<int> usual = {});

/// The same for a count of layers, which has a lower limit.
int read_layer_count(const Fields& config, std::initializer_list<std::string_view> keys,
                     std::optional<int> usual = {});

/// A multiplier or a cap, which must be positive.
float read_factor(const Fields& config, std::string_view key, double usual);

/// Names of keys, separated by spaces.
struct KeyList {
  std::string_view names;

  bool contains(std::string_view key) const;
};

/// Refuses a key of the model's config that chaski would not follow.
[[noreturn]] void refuse_key(const Fields& config, std::string_view key);

/// Refuses the first of `keys` whose value is not false, zero or empty.
void refuse_if_set(const Fields& config, KeyList keys, KeyList except = {});

/// Refuses a set key that starts with `prefix`, unless the rest of its name is in `known`.
void refuse_unknown_keys(const Fields& config, KeyList known, std::string_view prefix = "");

}  // namespace chaski::model
