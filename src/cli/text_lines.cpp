#include "cli/text_lines.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "text/json_file.h"
#include "text/python_strings.h"
#include "text/records.h"
#include "text/text_file.h"

namespace chaski::cli {
namespace {

constexpr auto kTextKeys = std::to_array<const char*>({"text", "input", "prompt"});

const char* text_key_of(const auto& record) {
  const auto key = std::ranges::find_if(kTextKeys, [&](auto own) { return record.contains(own); });
  return key != kTextKeys.end() ? *key : nullptr;
}

std::vector<SourcedText> read_records(std::string_view content, const std::string& file) {
  std::vector<SourcedText> texts;
  std::set<std::string> unused;
  text::for_each_record(content, file, [&](const text::Record& record, const std::string& source) {
    const char* key = text_key_of(record);
    if (key == nullptr || !record.at(key).is_string())
      fail("{} needs a string as its \"text\"", source);
    const std::string id_key = record.contains("id") ? "id" : "_id";
    texts.push_back(
        {source, record.at(key), record.contains(id_key) ? record.at(id_key).dump() : ""});
    for (const auto& field : record.items()) {
      if (field.key() != key && field.key() != id_key) unused.insert(field.key());
    }
  });
  if (!unused.empty())
    log_warning("{}: these fields are not used: {:.400}", file,
                fmt::format("{}", fmt::join(unused, ", ")));
  return texts;
}

}  // namespace

std::vector<SourcedText> read_text_lines(const std::filesystem::path& path) {
  if (const std::string ending = to_lower(path.extension().string());
      ending == ".csv" || ending == ".tsv")
    fail("{} is a table; give one text on each line, plain or as JSON with \"text\"",
         path.string());
  const std::string content = text::read_text_file(path);
  const std::string_view filled = text::strip(content);
  if (filled.empty()) fail("{} has no texts; put one on each line", path.string());
  const Json first =
      Json::parse(filled.substr(0, filled.find('\n')), nullptr, /*allow_exceptions=*/false);
  if (text::has_json_extension(path) || text_key_of(first) != nullptr)
    return read_records(content, path);
  std::vector<SourcedText> texts;
  for (int number = 1; const std::string_view line : text::split(content, "\n")) {
    if (!text::strip(line).empty())
      texts.push_back({fmt::format("{}, line {}", path.string(), number), std::string(line)});
    ++number;
  }
  return texts;
}

}  // namespace chaski::cli
