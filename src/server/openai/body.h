#pragma once

#include <set>
#include <string>

#include <nlohmann/json.hpp>

#include "server/http/http.h"
#include "server/served_model.h"

namespace chaski::server::openai {

/// A request's JSON. Errors are FieldErrors, and null counts as absent.
class Body {
 public:
  /// Refuses a `model` that is not served.
  Body(const ServedModel& model, const HttpRequest& request);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  const std::string& text() const { return text_; }
  /// For what is made of the body before the engine has it.
  Reservation& memory() const { return memory_; }
  const engine::Sender& sender() const { return sender_; }
  /// That `model` names, or null.
  const NamedAdapters::Pointer& adapter() const { return adapter_; }

  /// Null if it is absent.
  const Json& raw(const std::string& key);

  template <typename T>
  std::optional<T> find(const std::string& key) {
    seen_.insert(key);
    return fields_.find<T>(key);
  }

  template <typename T>
  T get(const std::string& key, T fallback) {
    return find<T>(key).value_or(std::move(fallback));
  }

  std::optional<Fields> child(const std::string& key);

  /// Refuses any value but `harmless` for a feature that chaski does not have.
  void allow_only(const std::string& key, const Json& harmless = nullptr);

  /// As in vLLM, a field that nothing asked for is no error.
  void warn_of_unknown() const;

 private:
  const std::string& text_;
  Reservation& memory_;
  const engine::Sender sender_;
  const Json json_;
  const Fields fields_;
  std::set<std::string> seen_;
  NamedAdapters::Pointer adapter_;
};

/// Null for a name of the model itself. Refuses one that is neither.
NamedAdapters::Pointer adapter_named(const ServedModel& model, const std::string& name);

}  // namespace chaski::server::openai
