#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "reply/parameter_types.h"
#include "reply/scanning.h"
#include "reply/syntax.h"

namespace chaski::reply {

/// Turns the arguments of one call into a JSON object as they come.
class ArgumentsReader {
 public:
  virtual ~ArgumentsReader() = default;

  /// Takes what it can, and adds its JSON to `json`. Returns whether the arguments have ended.
  virtual bool read(Scanner& scanner, std::string& json) = 0;
};

/// `notation` and `types` must outlive the reader.
std::unique_ptr<ArgumentsReader> arguments_reader(const Notation& notation,
                                                  const ParameterTypes& types);

}  // namespace chaski::reply
