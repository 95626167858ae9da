#pragma once

#include <string>

#include "chat/jinja/value.h"

// Each refuses a name that it does not know.
namespace chaski::jinja {

/// `subject | name(arguments)`
Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);

/// `subject is name(arguments)`
bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments);

}  // namespace chaski::jinja
