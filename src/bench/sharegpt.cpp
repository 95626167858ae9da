#include "bench/sharegpt.h"

#include <optional>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/random.h"
#include "text/records.h"
#include "text/text_file.h"

namespace chaski::bench {
namespace {

void append(std::string& text, const std::string& paragraph) {
  text += (text.empty() ? "" : "\n\n") + paragraph;
}

/// The text of a message, which may be a list of parts.
std::string content_of(const text::Record& message, const std::string& source) {
  const text::Record content = message.value("content", text::Record());
  if (content.is_string()) return content;
  std::string joined;
  for (const text::Record& part : content) {
    if (!part.contains("text") || !part.at("text").is_string())
      fail("{}: a turn should be text", source);
    joined += (joined.empty() ? "" : "\n") + part.at("text").get<std::string>();
  }
  if (content.is_null()) fail(R"({}: a turn has no "value" or "content")", source);
  return joined;
}

std::optional<Exchange> first_exchange(const text::Record& messages, const std::string& source) {
  Exchange exchange;
  bool has_asked = false;
  for (const text::Record& message : messages) {
    const std::string role = message.at("role");
    if (role == "system") {
      append(exchange.system, content_of(message, source));
    } else if (role == "user") {
      append(exchange.prompt, content_of(message, source));
      has_asked = true;
    } else if (role == "tool" || !message.value("tool_calls", text::Record()).empty()) {
      break;
    } else if (role != "assistant") {
      fail("{}: the role \"{:.40}\" is not known; use system, human or gpt", source, role);
    } else if (has_asked) {
      exchange.reply = content_of(message, source);
      return exchange;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Exchange> read_sharegpt(const std::filesystem::path& path, std::uint64_t seed) {
  std::vector<Exchange> exchanges;
  int number = 0;
  const auto add = [&](const text::Record& record, const std::string& source) {
    ++number;
    const text::Record request = text::chat_request_of(record, source);
    if (request.is_null())
      fail(R"({} should have a list named "conversations" or "messages")", source);
    std::optional<Exchange> exchange = first_exchange(request.at("messages"), source);
    if (!exchange) return;
    exchanges.push_back(std::move(*exchange));
    std::swap(exchanges.back(), exchanges[random_bits(seed, number) % exchanges.size()]);
  };
  text::for_each_record(text::read_text_file(path), path.string(), add);
  return exchanges;
}

std::string as_sharegpt(const std::vector<Exchange>& exchanges) {
  Json records = Json::array();
  for (const auto& [system, prompt, reply, tokens] : exchanges) {
    Json& record = records.emplace_back();
    if (!system.empty()) record["system"] = system;
    for (const std::string& value : {prompt, reply, fmt::format("{}", fmt::join(tokens, ","))})
      record["conversations"].push_back({{"value", value}});
  }
  return records.dump(4) + "\n";
}

}  // namespace chaski::bench
