#pragma once

#include <set>
#include <span>
#include <string>

#include <nlohmann/json.hpp>

#include "chat/jinja/value.h"
#include "server/http/http.h"
#include "server/served_model.h"

namespace chaski::server::openai {

/// A request's JSON. Errors are FieldErrors, and null counts as absent.
class Body {
 public:
  /// Refuses a `model` that is not served, or that cannot do the task.
  Body(const ServedModel& first, const HttpRequest& request,
       std::optional<model::Task> task = model::Task::Generate);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  /// The one that the request names, or else that suits its task.
  const ServedModel& served() const { return *served_; }
  const std::string& text() const { return text_; }
  /// For what is made of the body before the engine has it.
  Reservation& memory() const { return memory_; }
  const engine::Sender& sender() const { return sender_; }
  /// The header X-Request-Id, if the client sent one.
  const std::optional<std::string>& request_id() const { return request_id_; }
  /// The name that a reply gives for its model.
  std::string model_name();
  /// That `model` names, or null.
  const NamedAdapters::Pointer& adapter() const { return adapter_; }

  /// Null if it is absent.
  const Json& raw(const std::string& key);
  /// These read the text again, because templates and schemas go by the order of keys. The first
  /// gives those members, and the second the value at the end of a path, or None.
  jinja::Dict members_as_sent(std::span<const std::string_view> keys);
  jinja::Value as_sent(std::initializer_list<const char*> path);
  /// Accepts fields that can change no reply.
  void accept(std::initializer_list<const char*> keys) { seen_.insert(keys.begin(), keys.end()); }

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
  const std::optional<std::string> request_id_;
  const Json json_;
  const Fields fields_;
  std::set<std::string> seen_;
  const ServedModel* served_;
  NamedAdapters::Pointer adapter_;
};

}  // namespace chaski::server::openai
