#include <map>

#include <curl/curl.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "bench/target.h"
#include "checkpoint/hub/http.h"

namespace chaski::bench {
namespace {

constexpr long kConnectSeconds = 30;
constexpr std::size_t kMaxLineBytes = 16 << 20;

/// Users give it with or without its /v1.
std::string api_root(std::string url) {
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    fail("--base-url should start with http:// or https://, as http://localhost:8000 does");
  for (const std::string_view tail : {"/", "/completions", "/v1"}) {
    if (url.ends_with(tail)) url.resize(url.size() - tail.size());
  }
  return url + "/v1";
}

std::string first_model(const std::string& root, const std::string& key) {
  const std::string url = root + "/models";
  std::string body;
  const int status = checkpoint::http_get({url, key}, [&](auto part) { body += part; }).status;
  if (status != 200)
    fail("{} answers {}; check --api-key, or give --served-model-name", url, status);
  const Json name = parse_json(body, url).flatten().value("/data/0/id", Json());
  if (!name.is_string()) fail("{} lists no model; give --served-model-name", url);
  return name;
}

Json body_for(const std::string& model, const Request& request) {
  const SamplingParams& sampling = request.sampling;
  const SamplingParams usual;
  Json body = {{"model", model},
               {"prompt", request.prompt},
               {"max_tokens", *sampling.max_tokens},
               {"temperature", sampling.temperature},
               {"ignore_eos", sampling.ignore_eos},
               {"stream", true},
               {"stream_options", {{"include_usage", true}}}};
  const auto add = [&](const char* key, auto field) {
    if (sampling.*field != usual.*field) body[key] = sampling.*field;
  };
  add("top_k", &SamplingParams::top_k);
  add("top_p", &SamplingParams::top_p);
  add("min_p", &SamplingParams::min_p);
  add("repetition_penalty", &SamplingParams::repetition_penalty);
  add("presence_penalty", &SamplingParams::presence_penalty);
  add("frequency_penalty", &SamplingParams::frequency_penalty);
  for (const auto& [token, bias] : sampling.logit_bias)
    body["logit_bias"][std::to_string(token)] = bias;
  return body;
}

/// One request's server-sent events.
struct Stream {
  std::unique_ptr<CURL, void (*)(CURL*)> handle{curl_easy_init(), curl_easy_cleanup};
  int number = 0;
  std::string unread;
  int pieces = 0;
  std::optional<int> counted_tokens;  ///< by the server, since a piece may hold several

  static std::size_t on_bytes(char* bytes, std::size_t /*one*/, std::size_t size, void* stream) {
    std::string& unread = static_cast<Stream*>(stream)->unread;
    unread.append(bytes, size);
    return unread.size() <= kMaxLineBytes ? size : 0;
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  int tokens() const { return counted_tokens.value_or(pieces); }

  void read_events(const std::string& url) {
    constexpr std::string_view kData = "data:";
    for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos;
         unread.erase(0, end + 1)) {
      const std::string_view line(unread.data(), end);
      if (!line.starts_with(kData) || line.find('{') == std::string::npos) continue;
      const Json event = parse_json(line.substr(kData.size()), url);
      const Fields fields(event, url);
      if (fields.has("error")) fail("a request to {} failed: {:.300}", url, event["error"].dump());
      if (fields.is_set("choices")) ++pieces;
      if (const auto usage = fields.child("usage"))
        counted_tokens = usage->find<int>("completion_tokens");
    }
  }
};

class UrlTarget final : public Target {
 public:
  explicit UrlTarget(const ScenarioOptions& options)
      : url_(api_root(options.base_url) + "/completions"),
        key_(options.api_key),
        model_(options.served_model_name.empty() ? first_model(api_root(options.base_url), key_)
                                                 : options.served_model_name) {}

  std::string description() const override { return fmt::format("{} at {}", model_, url_); }

  void send(int number, const Request& request) override {
    auto stream = std::make_unique<Stream>();
    stream->number = number;
    CURL* curl = stream->handle.get();
    curl_easy_setopt(curl, CURLOPT_URL, url_.c_str());
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, body_for(model_, request).dump().c_str());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Stream::on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, stream.get());
    if (!key_.empty()) {
      curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key_.c_str());
    }
    curl_multi_add_handle(transfers_.get(), curl);
    streams_[curl] = std::move(stream);
  }

  std::vector<News> wait(double seconds) override {
    int count = 0;
    curl_multi_poll(transfers_.get(), nullptr, 0, static_cast<int>(1e3 * seconds), nullptr);
    curl_multi_perform(transfers_.get(), &count);
    std::vector<News> all;
    for (const auto& [curl, stream] : streams_) {
      if (stream->unread.empty() || stream->status() != 200) continue;
      stream->read_events(url_);
      all.push_back({stream->number, stream->tokens(), false});
    }
    while (const CURLMsg* done = curl_multi_info_read(transfers_.get(), &count))
      all.push_back(end(done->easy_handle, done->data.result));
    return all;
  }

 private:
  News end(CURL* curl, CURLcode result) {
    curl_multi_remove_handle(transfers_.get(), curl);
    const std::unique_ptr<Stream> stream = std::move(streams_.extract(curl).mapped());
    if (result != CURLE_OK) fail("a request to {} failed: {}", url_, curl_easy_strerror(result));
    if (stream->status() != 200)
      fail("{} answers {}: {:.300}", url_, stream->status(), stream->unread);
    if (stream->tokens() <= 0) fail("{} streamed no token", url_);
    return {stream->number, stream->tokens(), true};
  }

  const std::string url_, key_, model_;
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all};
  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> transfers_{curl_multi_init(),
                                                                 curl_multi_cleanup};
  std::map<CURL*, std::unique_ptr<Stream>> streams_;
};

}  // namespace

std::unique_ptr<Target> url_target(const ScenarioOptions& options) {
  return std::make_unique<UrlTarget>(options);
}

}  // namespace chaski::bench
