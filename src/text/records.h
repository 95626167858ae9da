#pragma once

#include <functional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

// The records of data sets: ShareGPT's, OpenAI's and Alpaca's.
namespace chaski::text {

/// Keeps the order of keys, which a template shows when it writes a tool.
using Record = nlohmann::ordered_json;

/// Visits each object of a JSON list or of JSON lines. `source` is such as "a.json, line 9, record
/// 3".
void for_each_record(std::string_view text, const std::string& file,
                     const std::function<void(const Record&, const std::string& source)>& visit);

/// Whether the text starts like a list or lines of chat records, or of records with "text".
bool starts_with_record(std::string_view text);

/// The record's "messages" and "tools" in OpenAI's form; null if it holds no conversation. Turns
/// without roles alternate between the user and the assistant.
Record chat_request_of(const Record& record, const std::string& source);

}  // namespace chaski::text
