#include "text/records.h"

#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "text/json_file.h"
#include "text/python_strings.h"

namespace chaski::text {
namespace {

Record parse_record(std::string_view text, const std::string& source) {
  check_user_json(text, source);
  return Record::parse(text);
}

bool has(const Record& record, const char* key) {
  return record.contains(key) && !record.at(key).is_null();
}

std::string string_in(const Record& record, const char* key, const std::string& source) {
  if (!has(record, key)) return "";
  if (!record.at(key).is_string()) fail("{}: \"{}\" should be a string", source, key);
  return record.at(key);
}

Record message_of(std::string_view role, const Record& content) {
  return {{"role", role}, {"content", content}};
}

/// ShareGPT writes tools and calls as a string of JSON, with one function or a list of them.
Record functions_of(const Record& given, const std::string& source) {
  Record items = given.is_string() ? parse_record(given.get<std::string>(), source) : given;
  if (!items.is_array()) items = Record::array({items});
  for (Record& item : items) {
    if (!item.contains("function")) item = {{"type", "function"}, {"function", item}};
  }
  return items;
}

/// Any other role stays as it is.
std::string standard_role(const std::string& role) {
  static const std::map<std::string, std::string> roles = {
      {"human", "user"},          {"user", "user"},         {"gpt", "assistant"},
      {"assistant", "assistant"}, {"chatgpt", "assistant"}, {"bing", "assistant"},
      {"bard", "assistant"},      {"model", "assistant"},   {"system", "system"},
      {"developer", "system"},    {"observation", "tool"}};
  const auto found = roles.find(to_lower(role));
  return found == roles.end() ? role : found->second;
}

void add_turns(const Record& turns, const std::string& source, Record& messages) {
  for (const Record& turn : turns) {
    if (!turn.is_object())
      fail(R"({}: a turn should be like {{"from": "human", "value": "Hi"}})", source);
    std::string role = standard_role(string_in(turn, has(turn, "from") ? "from" : "role", source));
    if (role.empty())
      role = !messages.empty() && messages.back().at("role") == "user" ? "assistant" : "user";
    Record& message = messages.emplace_back(turn);
    if (has(turn, "value")) message["content"] = turn.at("value");
    message.erase("from");
    message.erase("value");
    message["role"] = role;
    if (role != "function_call") continue;
    Record calls = functions_of(message["content"], source + ": a function_call");
    message = {{"role", "assistant"}, {"tool_calls", std::move(calls)}};
  }
}

void add_alpaca_turns(const Record& record, const std::string& source, Record& messages) {
  for (const Record& pair : record.value("history", Record())) {
    if (!pair.is_array() || pair.size() != 2)
      fail("{}: \"history\" should be a list of pairs of a question and its answer", source);
    messages.push_back(message_of("user", pair[0]));
    messages.push_back(message_of("assistant", pair[1]));
  }
  const std::string instruction = string_in(record, "instruction", source);
  const std::string input = string_in(record, "input", source);
  const char* separator = instruction.empty() || input.empty() ? "" : "\n";
  messages.push_back(message_of("user", instruction + separator + input));
  if (has(record, "output"))
    messages.push_back(message_of("assistant", string_in(record, "output", source)));
}

bool is_known_record(const Record& record) {
  return has(record, "messages") || has(record, "conversations") || has(record, "instruction") ||
         has(record, "text");
}

/// The line on which each item of a valid JSON list starts.
std::vector<int> lines_of_items(std::string_view list) {
  std::vector<int> lines;
  int line = 1, depth = 0;
  bool is_in_string = false, awaits_item = false;
  for (std::size_t at = 0; at < list.size(); ++at) {
    const char c = list[at];
    line += c == '\n' ? 1 : 0;
    if (c > 0 && c <= ' ') continue;
    if (std::exchange(awaits_item, false)) lines.push_back(line);
    is_in_string ^= c == '"';
    at += c == '\\' ? 1 : 0;
    if (is_in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    awaits_item = depth == 1 && (c == '[' || c == ',');
  }
  return lines;
}

std::string_view first_line_of(std::string_view text) {
  return text.substr(0, text.find('\n'));
}

}  // namespace

void for_each_record(std::string_view text, const std::string& file,
                     const std::function<void(const Record&, const std::string&)>& visit) {
  const auto take = [&](const Record& record, const std::string& source) {
    if (!record.is_object()) fail("{} should be a JSON object", source);
    visit(record, source);
  };
  const std::string_view start = strip_left(text);
  if (start.starts_with('{') && Json::accept(first_line_of(start))) {
    for (int number = 0; const std::string_view line : split(text, "\n")) {
      const std::string source = fmt::format("{}, line {}", file, ++number);
      if (!strip(line).empty()) take(parse_record(line, source), source);
    }
    return;
  }
  const Record records = parse_record(text, file);
  if (!records.is_array()) return take(records, file);
  const std::vector<int> lines = lines_of_items(text);
  for (int number = 0; const Record& record : records) {
    const int line = lines[number++];
    take(record, fmt::format("{}, line {}, record {}", file, line, number));
  }
}

bool starts_with_record(std::string_view text) {
  text = strip_left(text);
  if (text.starts_with('{') && Json::accept(first_line_of(text))) text = first_line_of(text);
  if ((!text.starts_with('{') && !text.starts_with('[')) || !Json::accept(text)) return false;
  const Record records = parse_record(text, "the file");
  return is_known_record(records.is_array() && !records.empty() ? records[0] : records);
}

Record chat_request_of(const Record& record, const std::string& source) {
  Record messages = Record::array();
  const char* key = has(record, "conversations") ? "conversations" : "messages";
  if (has(record, key)) {
    if (!record.at(key).is_array()) fail("{}: \"{}\" should be a list of turns", source, key);
    add_turns(record.at(key), source, messages);
  } else if (has(record, "instruction")) {
    add_alpaca_turns(record, source, messages);
  } else {
    return {};
  }
  // As in LLaMA-Factory, a system turn wins over the column.
  const std::string system = string_in(record, "system", source);
  if (!system.empty() && (messages.empty() || messages[0].at("role") != "system"))
    messages.insert(messages.begin(), message_of("system", system));

  Record request = {{"messages", std::move(messages)}};
  if (has(record, "tools") && record.at("tools") != Record(""))
    request["tools"] = functions_of(record.at("tools"), source + ": \"tools\"");
  return request;
}

}  // namespace chaski::text
