#include "cli/prompts.h"

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "chat/conversation.h"
#include "chat/jinja/spelling.h"
#include "engine/request_check.h"
#include "engine/unset_values.h"
#include "text/json_file.h"
#include "text/text_file.h"

namespace chaski::cli {
namespace {

constexpr auto kSamplingKeys =
    std::to_array<std::string_view>({"max_tokens", "min_tokens", "temperature", "top_k", "top_p",
                                     "min_p", "seed", "repetition_penalty", "presence_penalty",
                                     "frequency_penalty", "stop", "stop_token_ids", "ignore_eos"});

// Fields of other engines' requests, and what does their work here.
constexpr auto kRefusedKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"max_new_tokens", "write \"max_tokens\""},
    {"max_completion_tokens", "write \"max_tokens\""},
    {"n_predict", "write \"max_tokens\""},
    {"sampling_params", "put its fields beside \"prompt\""},
    {"n", "give --replies for all lines"},
    {"system", "give --chat --system for all lines"},
    {"logit_bias", "give --logit-bias for all lines"},
    {"response_format", "give --json-schema for all lines"},
    {"guided_json", "give --json-schema for all lines"},
    {"guided_regex", "give --regex for all lines"},
    {"guided_choice", "give --choice for all lines"},
    {"tools", "send it to chaski serve"},
    {"bad_words", "send it to chaski serve"},
    {"allowed_token_ids", "send it to chaski serve"},
});

void read_sampling(const Fields& fields, SamplingParams& sampling) {
  const auto read = [&]<typename T>(const char* key, T& target) {
    using Written = std::conditional_t<std::is_same_v<T, float>, double, T>;
    target = static_cast<T>(fields.get<Written>(key, target));
  };
  if (const auto most = fields.find<int>("max_tokens"))
    sampling.max_tokens = engine::max_tokens_if_set(most);
  if (const auto seed = fields.find<std::int64_t>("seed"))
    sampling.seed = engine::seed_if_set(*seed);
  for (std::string& stop : fields.get<std::vector<std::string>>("stop", {})) {
    if (!stop.empty()) sampling.stop.push_back(std::move(stop));
  }
  read("min_tokens", sampling.min_tokens);
  read("temperature", sampling.temperature);
  read("top_k", sampling.top_k);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  read("repetition_penalty", sampling.repetition_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  read("stop_token_ids", sampling.stop_token_ids);
  read("ignore_eos", sampling.ignore_eos);
}

/// Before the model loads, and with the line's number.
void check_sampling(const Fields& fields) {
  SamplingParams sampling;
  read_sampling(fields, sampling);
  try {
    engine::check(sampling);
  } catch (const Error& error) {
    fail("{}: {}", fields.source(), error.what());
  }
}

bool holds_json_lines(const std::filesystem::path& path, const std::string& first_line) {
  if (text::has_json_extension(path)) return true;
  const Json first = Json::parse(first_line, nullptr, /*allow_exceptions=*/false);
  return first.contains("prompt") || first.contains("prompt_token_ids") ||
         first.contains("messages") || first.contains("conversations");
}

/// Removes the prompt's own fields from `record`, which is the parsed `line`.
Prompt take_prompt(const std::string& line, Json& record, const std::string& source) {
  const Fields fields(record, source);
  if (fields.has("messages") && !fields.has("prompt") && !fields.has("prompt_token_ids")) {
    // A template sees the keys of an object in the order of the line.
    std::optional<jinja::Dict> request = jinja::members_from_json(line, chat::kConversationFields);
    if (!request) fail("{} is too large, or nests too deeply", source);
    for (const std::string_view key : chat::kConversationFields) {
      if (key != "tools") record.erase(std::string(key));
    }
    return {std::move(*request)};
  }
  const bool has_ids = fields.has("prompt_token_ids");
  Prompt prompt = has_ids ? Prompt(fields.require<std::vector<int>>("prompt_token_ids"))
                          : Prompt(fields.require<std::string>("prompt"));
  record.erase(has_ids ? "prompt_token_ids" : "prompt");
  return prompt;
}

Prompt parse_record(const std::string& line, const std::string& source,
                    std::set<std::string>& unused_keys) {
  Json record = text::parse_user_json(line, source + " (one JSON object a line)");
  const Fields fields(record, source);
  Prompt prompt = take_prompt(line, record, source);
  for (const auto& [key, defaults] : kRefusedKeys) {
    if (fields.is_set(key) && (key != "n" || record.at("n") != 1))
      fail("{}: a line cannot set \"{}\"; {}", source, key, defaults);
  }
  for (const std::string& key : fields.keys()) {
    if (std::ranges::count(kSamplingKeys, key) > 0) continue;
    unused_keys.insert(key);
    record.erase(key);
  }
  check_sampling(fields);
  if (!record.empty()) prompt.fields = std::make_shared<const Json>(std::move(record));
  return prompt;
}

}  // namespace

SamplingParams Prompt::sampling_over(SamplingParams sampling) const {
  if (fields) read_sampling(Fields(*fields, "a prompt's line"), sampling);
  return sampling;
}

std::string read_prompt(const std::filesystem::path& path) {
  std::string prompt = text::read_text_file(path);
  if (prompt.ends_with('\n')) prompt.pop_back();
  return prompt;
}

std::vector<Prompt> read_prompt_lines(const std::filesystem::path& path) {
  std::istringstream lines(text::read_text_file(path));
  std::vector<Prompt> prompts;
  std::set<std::string> unused_keys;
  bool is_json = false;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    if (prompts.empty()) is_json = holds_json_lines(path, line);
    const std::string source = fmt::format("{}, line {}", path.string(), number);
    prompts.push_back(is_json ? parse_record(line, source, unused_keys) : Prompt(line));
  }
  if (!unused_keys.empty())
    log_warning("{}: these fields are not used: {:.400}", path.string(),
                fmt::format("{}", fmt::join(unused_keys, ", ")));
  if (prompts.empty()) fail("{} has no prompts; put one on each line", path.string());
  return prompts;
}

}  // namespace chaski::cli
