#include "cli/prompts.h"

#include <sstream>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "text/text_file.h"

namespace chaski::cli {
namespace {

bool holds_json_lines(const std::filesystem::path& path, const std::string& first_line) {
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  const Json first = Json::parse(first_line, nullptr, /*allow_exceptions=*/false);
  return first.contains("prompt") || first.contains("prompt_token_ids");
}

Prompt parse_record(const std::string& line, const std::string& source) {
  const Json record = parse_json(line, source + " (one JSON object a line)");
  const Fields fields(record, source);
  if (auto tokens = fields.find<std::vector<int>>("prompt_token_ids")) return *std::move(tokens);
  return fields.require<std::string>("prompt");
}

}  // namespace

std::string read_prompt(const std::filesystem::path& path) {
  std::string prompt = text::read_text_file(path);
  if (prompt.ends_with('\n')) prompt.pop_back();
  return prompt;
}

std::vector<Prompt> read_prompt_lines(const std::filesystem::path& path) {
  std::istringstream lines(text::read_text_file(path));
  std::vector<Prompt> prompts;
  bool is_json = false;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    if (prompts.empty()) is_json = holds_json_lines(path, line);
    prompts.push_back(
        is_json ? parse_record(line, fmt::format("{}, line {}", path.string(), number)) : line);
  }
  if (prompts.empty()) fail("{} has no prompts; put one on each line", path.string());
  return prompts;
}

}  // namespace chaski::cli
