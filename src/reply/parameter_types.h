#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace chaski::reply {

/// The JSON types that each parameter of a tool may have. A notation whose strings are bare needs
/// them to tell the string "12" from the number.
class ParameterTypes {
 public:
  using Names = std::set<std::string, std::less<>>;

  ParameterTypes() = default;
  /// What the schema does not say, or says wrongly, may have any type.
  explicit ParameterTypes(std::string_view schema);

  /// Names as JSON Schema has them, but an integer is a "number". Empty means any.
  const Names& of(const std::string& key) const;

 private:
  std::map<std::string, Names> listed_;
  Names others_;
};

}  // namespace chaski::reply
