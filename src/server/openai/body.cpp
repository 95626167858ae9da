#include "server/openai/body.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/json_text.h"
#include "base/log.h"
#include "chat/jinja/spelling.h"

namespace chaski::server::openai {
namespace {

constexpr std::size_t kMaxWarnings = 100;

}  // namespace

Body::Body(const ServedModel& first, const HttpRequest& request, std::optional<model::Task> task)
    : text_(request.body),
      memory_(*request.memory),
      sender_(first.access.sender(request.authorization(first.access), request.peer)),
      request_id_(request.has_own_id() ? std::optional(request.id) : std::nullopt),
      json_(request.parse_json(text_)),
      fields_(Fields::of_request(json_)),
      served_(task ? &first.best_for(*task) : &first) {
  if (const auto name = get<std::string>("model", ""); !name.empty()) {
    adapter_ = first.adapters.find(name);
    served_ = adapter_ ? &first : &first.named(name);
  }
  if (task) served_->require(*task);
}

const Json& Body::raw(const std::string& key) {
  static const Json absent;
  seen_.insert(key);
  return json_.contains(key) ? json_.at(key) : absent;
}

jinja::Dict Body::members_as_sent(std::span<const std::string_view> keys) {
  for (const std::string_view key : keys) seen_.emplace(key);
  return jinja::members_from_json(text_, keys).value();
}

jinja::Value Body::as_sent(std::initializer_list<const char*> path) {
  if (raw(*path.begin()).is_null()) return {};
  std::optional<jinja::Budget> budget;
  if (jinja::Budget::current() == nullptr) budget.emplace(jinja::Limits::for_input(text_.size()));
  const std::string_view member = *path.begin();
  jinja::Value value = members_as_sent({&member, 1});
  for (const char* key : path)
    value = value.is(jinja::Value::Kind::Dict) ? value.dict().get(key) : jinja::Value();
  return value;
}

std::string Body::model_name() {
  return adapter_ ? get<std::string>("model", "") : served_->name();
}

std::optional<Fields> Body::child(const std::string& key) {
  seen_.insert(key);
  return fields_.child(key);
}

void Body::allow_only(const std::string& key, const Json& harmless) {
  const Json& value = raw(key);
  if (value.is_null() || value == harmless) return;
  fail_field(key, "is not supported{}", harmless.is_null() ? "" : ", except as " + harmless.dump());
}

void Body::warn_of_unknown() const {
  static std::mutex mutex;
  static std::set<std::string> warned;
  for (const std::string& key : fields_.keys()) {
    if (seen_.contains(key) || !fields_.has(key)) continue;
    const std::string name = json_text(key.substr(0, 60));
    const std::lock_guard lock(mutex);
    if (warned.size() < kMaxWarnings && warned.insert(name).second) {
      log_warning("a request has the unknown field {}, which changes nothing", name);
    }
  }
}

}  // namespace chaski::server::openai
