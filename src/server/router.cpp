#include "server/router.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "chaski/version.h"
#include "server/agents/routes.h"
#include "server/openai/routes.h"
#include "server/page/page.h"
#include "server/refusal.h"
#include "server/retrieval/routes.h"
#include "server/triton/routes.h"

namespace chaski::server {
namespace {

// For a request that needs no API key.
constexpr std::size_t kMaxOpenBodyBytes = 4096;

struct Route {
  std::string_view method;
  std::string_view path;  ///< one that ends in "*" is a prefix
  Answer (*answer)(const ServedModel&, const HttpRequest&);
  bool needs_key = true;
};

Answer version(const ServedModel& /*model*/, const HttpRequest& /*request*/) {
  return {json_response({{"version", kVersion}})};
}

Answer metrics(const ServedModel& model, const HttpRequest& /*request*/) {
  std::vector<Metrics::OfModel> all;
  all.reserve(model.all.size());
  for (const ServedModel& served : model.all)
    all.emplace_back(served.name(), served.replicas.metrics());
  return {
      {200, {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}, Metrics::text(all)}};
}

Answer page(const ServedModel& /*model*/, const HttpRequest& request) {
  return {page_file(request.path)};
}

Answer reset_prefix_cache(const ServedModel& model, const HttpRequest& /*request*/) {
  for (const ServedModel& served : model.all) served.replicas.reset_prefix_cache();
  return {};
}

Answer health(const ServedModel& model, const HttpRequest& /*request*/) {
  if (const std::string problem = model.health_problem(); !problem.empty())
    throw Refusal(503, problem);
  return {};
}

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/completions", openai::completions},
    {"POST", "/v1/chat/completions", openai::chat_completions},
    {"POST", "/v1/responses", agents::create_response},
    {"GET", "/v1/responses/*", agents::get_response},
    {"DELETE", "/v1/responses/*", agents::delete_response},
    {"POST", "/v1/messages", agents::create_message},
    {"POST", "/v1/messages/count_tokens", agents::count_message_tokens},
    {"POST", "/v1/embeddings", retrieval::embeddings},
    {"POST", "/v1/score", retrieval::score},
    {"POST", "/score", retrieval::score},
    {"POST", "/v1/rerank", retrieval::rerank},
    {"POST", "/v2/rerank", retrieval::rerank},
    {"POST", "/rerank", retrieval::rerank},
    {"GET", "/v1/models", openai::models},
    {"GET", "/v1/models/*", openai::models},
    {"POST", "/tokenize", openai::tokenize},
    {"POST", "/detokenize", openai::detokenize},
    {"GET", "/tokenizer_info", openai::tokenizer_info},
    {"POST", "/reset_prefix_cache", reset_prefix_cache},
    {"POST", "/v1/load_lora_adapter", openai::load_adapter},
    {"POST", "/v1/unload_lora_adapter", openai::unload_adapter},
    {"GET", "/version", version},
    {"GET", "/health", health, false},
    {"GET", "/ping", health, false},
    {"POST", "/ping", health, false},
    {"GET", "/v2/health/live", health, false},
    {"GET", "/v2/health/ready", health, false},
    {"GET", "/metrics", metrics, false},
    {"GET", "/", page, false},
    {"GET", "/page/*", page, false},
});

bool is_tritons(const HttpRequest& request) {
  return (request.path == "/v2" || request.path.starts_with("/v2/")) &&
         request.path != "/v2/rerank";
}

bool is_anthropics(const HttpRequest& request) {
  return request.path == "/v1/messages" || request.path.starts_with("/v1/messages/");
}

const Route* find_route(const HttpRequest& request) {
  const Route* found = nullptr;
  for (const Route& route : kRoutes) {
    const bool is_prefix = route.path.ends_with('*');
    if (is_prefix ? !request.path.starts_with(route.path.substr(0, route.path.size() - 1))
                  : request.path != route.path)
      continue;
    if (found == nullptr || route.method == request.method) found = &route;
  }
  return found;
}

/// A failure that repeats is logged once, so that no client can fill the log.
void log_failure(const std::string& message) {
  static std::mutex mutex;
  static std::string last;
  const std::lock_guard lock(mutex);
  if (std::exchange(last, message) != message) log_warning("a request failed: {}", message);
}

Json error_body(const HttpRequest& request, const std::exception& error) {
  if (status_of(error) == 500) log_failure(error.what());
  if (is_anthropics(request)) return agents::anthropic_error_body(error);
  return is_tritons(request) ? Json{{"error", error.what()}} : openai::error_body(error);
}

}  // namespace

Answer Router::answer(const HttpRequest& request) const {
  Answer answer;
  try {
    answer = route(request);
  } catch (const std::exception& error) {
    return {refuse(request, error)};
  }
  allow_origin(request, answer.response);
  if (!answer.ticket) return answer;

  const bool streams = answer.ticket->mailbox().streams();
  answer.proceed = [this, &request, streams,
                    proceed = std::move(answer.proceed)](HttpResponse& response) {
    try {
      const bool is_whole = proceed(response);
      if (!streams) allow_origin(request, response);
      return is_whole;
    } catch (const std::exception& error) {
      if (!streams) {
        response = refuse(request, error);
        return true;
      }
      // An event that was half written is dropped.
      const std::size_t last = response.body.rfind("\n\n");
      response.body.resize(last == std::string::npos ? 0 : last + 2);
      if (is_anthropics(request)) response.body += "event: error\n";
      response.body += stream_event(error_body(request, error));
      return true;
    }
  };
  return answer;
}

HttpResponse Router::refuse(const HttpRequest& request, const std::exception& error) const {
  const int status = status_of(error);
  HttpResponse response = json_response(error_body(request, error),
                                        status == 429 && is_tritons(request) ? 503 : status);
  if (status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (status == 429) response.headers["Retry-After"] = "1";
  allow_origin(request, response);
  return response;
}

std::size_t Router::screen(const HttpRequest& request) const {
  model_.access.check_site(request.header("host"), request.header("origin"));
  const Route* route = find_route(request);
  if (request.method == "OPTIONS" || (route != nullptr && !route->needs_key))
    return kMaxOpenBodyBytes;
  if (!model_.access.has_key(request.authorization(model_.access))) {
    throw Refusal(
        401,
        "this server needs its API key, as \"Authorization: Bearer KEY\" or \"X-Api-Key: KEY\"");
  }
  if (const std::string coding = request.header("content-encoding");
      !coding.empty() && coding != "identity") {
    throw Refusal(415, "compressed bodies are not supported; leave out Content-Encoding");
  }
  return kMaxBodyBytes;
}

Answer Router::route(const HttpRequest& request) const {
  screen(request);
  if (request.method == "OPTIONS") return {};
  const Route* route = find_route(request);
  if (route == nullptr && is_tritons(request)) return triton::answer(triton_, request);
  if (route == nullptr) throw Refusal(404, fmt::format("there is no route {:.200}", request.path));
  require_method(request, route->method);
  return route->answer(model_, request);
}

void Router::allow_origin(const HttpRequest& request, HttpResponse& response) const {
  if (model_.options.allowed_origins.empty()) return;
  response.headers["Vary"] = "Origin";
  const std::string origin = request.header("origin");
  if (origin.empty() || !model_.access.allows_origin(origin)) return;
  response.headers["Access-Control-Allow-Origin"] = origin;
  if (request.method != "OPTIONS") return;
  response.headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE";
  response.headers["Access-Control-Allow-Headers"] =
      request.header("access-control-request-headers");
}

}  // namespace chaski::server
