#pragma once

#include <string>
#include <utility>

#include "base/error.h"
#include "chat/jinja/value.h"

namespace chaski::server::agents {

/// A part of a request with its keys in the order that they were sent in, and its place for errors.
class SentValue {
 public:
  SentValue(jinja::Value value, std::string field)
      : value_(std::move(value)), field_(std::move(field)) {}

  const jinja::Value& value() const { return value_; }
  const std::string& field() const { return field_; }
  bool is_absent() const { return value_.is_absent(); }
  bool is_text() const { return value_.is(jinja::Value::Kind::String); }

  SentValue operator[](const char* key) const {
    if (!value_.is(jinja::Value::Kind::Dict)) fail_field(field_, "should be an object");
    return {value_.dict().get(key), field_ + "." + key};
  }

  const std::string& text() const {
    if (!is_text()) fail_field(field_, "should be a string");
    return value_.string();
  }

  std::string text_or(const char* usual) const { return is_absent() ? usual : text(); }

  /// Calls `visit` for each item of a list. An absent list has none.
  void for_each(const auto& visit) const {
    if (is_absent()) return;
    if (!value_.is(jinja::Value::Kind::List)) fail_field(field_, "should be a list");
    for (std::size_t index = 0; const jinja::Value& item : value_.list())
      visit(SentValue(item, fmt::format("{}[{}]", field_, index++)));
  }

  [[noreturn]] void refuse_type(std::string_view supported) const {
    fail_field(field_, "has the type \"{:.60}\", but only {} are supported", (*this)["type"].text(),
               supported);
  }

 private:
  jinja::Value value_;
  std::string field_;
};

}  // namespace chaski::server::agents
