#pragma once

#include <optional>
#include <string>

#include "chat/jinja/value.h"

namespace chaski::jinja {

/// A method of Python's `str` or `dict`, bound to `object`.
std::optional<Value> method_of(const Value& object, const std::string& name);

/// The functions that every template can call.
const Dict& global_functions();

}  // namespace chaski::jinja
