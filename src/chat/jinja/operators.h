#pragma once

#include <string_view>

#include "chat/jinja/value.h"

// Python's operators on values.
namespace chaski::jinja {

/// One of + - * / // % ** ~
Value calculate(std::string_view operation, const Value& left, const Value& right);

/// One of == != < <= > >= "in" "not in"
bool compare(std::string_view operation, const Value& left, const Value& right);

/// `object.name`, where a method comes before a key, and `object[key]`, where it comes after.
Value attribute_of(const Value& object, const std::string& name);
Value item_of(const Value& object, const Value& key);

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

std::size_t length_of(const Value& value);

}  // namespace chaski::jinja
