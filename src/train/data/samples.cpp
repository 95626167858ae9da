#include "train/data/samples.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "checkpoint/layout.h"
#include "text/csv.h"
#include "text/json_file.h"
#include "text/python_strings.h"
#include "text/records.h"
#include "text/text_file.h"
#include "train/schedule.h"

namespace chaski::train {
namespace {

namespace fs = std::filesystem;
using text::Record;
using Visit = std::function<void(const Record&, const std::string& place)>;

/// A key is matched whatever its case, and whatever spaces surround it.
const Record* find_column(const Record& record, const std::string& key) {
  const auto found = record.find(key);
  if (found != record.end()) return found->is_null() ? nullptr : &*found;
  for (auto item = record.begin(); item != record.end(); ++item) {
    if (to_lower(text::strip(item.key())) == to_lower(key) && !item->is_null()) return &*item;
  }
  return nullptr;
}

void for_each_csv_record(const fs::path& path, const Visit& visit) {
  const std::vector<text::CsvRow> rows = text::read_csv_with_header(path);
  if (rows.empty()) return;
  const std::vector<std::string>& header = rows[0].cells;
  std::set<std::string> names;
  for (const std::string& name : header) {
    if (!text::strip(name).empty() && !names.insert(to_lower(text::strip(name))).second)
      fail("{}: two columns are named \"{:.60}\"; keep one", path.string(), name);
  }
  for (const auto& [line, cells] : std::span(rows).subspan(1)) {
    const std::string place = fmt::format("{}, line {}", path.string(), line);
    Record record = Record::object();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (cells[i].empty()) continue;
      if (i >= header.size())
        fail(
            "{} has more cells than the first line has names; put quotation marks around text with "
            "commas",
            place);
      record[header[i]] = cells[i];
    }
    visit(record, place);
  }
}

void for_each_record_in(const fs::path& path, const Visit& visit) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    for (const std::string& name : checkpoint::list_folder(path)) {
      if (!name.starts_with('.')) for_each_record_in(path / name, visit);
    }
    return;
  }
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".parquet" || extension == ".arrow" || extension == ".xlsx")
    fail("{}: {} files are not supported; save it as JSON, JSON lines or CSV", path.string(),
         extension);
  if (extension == ".csv" || extension == ".tsv") return for_each_csv_record(path, visit);
  const std::string content = text::read_text_file(path);
  if (text::strip(content).empty()) return;
  if (extension != ".txt") return text::for_each_record(content, path.string(), visit);
  for (int number = 0; const std::string_view line : text::split(content, "\n")) {
    ++number;
    if (!text::strip(line).empty())
      visit({{"text", line}}, fmt::format("{}, line {}", path.string(), number));
  }
}

/// Turns a record into the form that text::chat_request_of reads.
class Translator {
 public:
  Translator(const DatasetInfo& info, const Record& record, const std::string& place)
      : info_(info), record_(record), place_(place) {}

  Record translated() {
    using enum DatasetInfo::Formatting;
    for (const char* name : {"system", "tools"}) copy(name, name);
    if (info_.formatting != Turns) {
      for (const auto& [column, key] : {std::pair("prompt", "instruction"),
                                        {"query", "input"},
                                        {"response", "output"},
                                        {"history", "history"}})
        copy(column, key);
      if (own_.contains("input") && !own_.contains("instruction")) own_["instruction"] = "";
    }
    if (info_.formatting != Alpaca) copy("messages", "messages");
    if (info_.formatting == Any) {
      for (const char* key : {"conversations", "text"}) copy(key, key);
    }
    for (const char* key : {"messages", "conversations"}) {
      if (!own_.contains(key) || !own_[key].is_array()) continue;
      for (Record& turn : own_[key]) rename_tags(turn);
    }
    return std::move(own_);
  }

  /// For a record in which nothing was found.
  std::string lack(std::string_view what) const {
    std::vector<std::string> keys;
    for (const auto& item : record_.items()) keys.push_back(item.key());
    return fmt::format("{} has no {}, only {:.200}", place_, what,
                       fmt::to_string(fmt::join(keys, ", ")));
  }

 private:
  void copy(const std::string& column, const std::string& key) {
    const bool is_named = info_.formatting != DatasetInfo::Formatting::Any;
    if (is_named && !info_.columns.contains(column)) return;
    const Record* value = find_column(record_, is_named ? info_.columns.at(column) : key);
    if (value == nullptr) return;
    // A cell of CSV holds a list as its JSON.
    const bool is_list = key == "messages" || key == "conversations" || key == "history";
    if (!is_list || !value->is_string()) {
      own_[key] = *value;
    } else if (const auto& json = value->get_ref<const std::string&>(); !json.empty()) {
      text::check_user_json(json, fmt::format("{}: \"{}\"", place_, key));
      own_[key] = Record::parse(json);
    }
  }

  void rename_tags(Record& turn) const {
    if (!turn.is_object()) return;
    for (const auto& [tag, usual] :
         {std::pair(info_.role_tag, "from"), {info_.content_tag, "value"}}) {
      if (tag.empty() || tag == usual || !turn.contains(tag)) continue;
      const Record value = turn[tag];
      turn.erase(tag);
      turn[usual] = value;
    }
    if (!turn.contains("from") || !turn["from"].is_string()) return;
    if (const auto role = info_.roles.find(turn["from"]); role != info_.roles.end())
      turn["from"] = role->second;
  }

  const DatasetInfo& info_;
  const Record& record_;
  const std::string& place_;
  Record own_ = Record::object();
};

/// After any system turn, a user's turn or some tools' results alternate with the assistant's.
void check_turns(const Record& messages, const std::string& place) {
  std::string last = "assistant";
  for (int index = 0; const Record& message : messages) {
    const std::string role = message.at("role");
    if (++index == 1 && role == "system") continue;
    const bool follows = role == "assistant" ? last != "assistant"
                                             : (role == "user" && last == "assistant") ||
                                                   (role == "tool" && last != "user");
    if (!follows) fail("{}: turn {} is out of place, with the role \"{:.40}\"", place, index, role);
    last = role;
  }
  if (messages.empty() || messages.back().at("role") != "assistant")
    fail("{} does not end with an answer", place);
}

std::string content_of(const DatasetInfo& info, const Record& record, const std::string& place,
                       bool is_pretraining) {
  Translator translator(info, record, place);
  const Record own = translator.translated();
  const Record request = text::chat_request_of(own, place);
  if (is_pretraining) {
    Record content = own.value("text", Record());
    if (content.is_null() && !request.is_null() && !request.at("messages").empty())
      content = request.at("messages")[0].value("content", Record());
    if (!content.is_string() || content.get_ref<const std::string&>().empty())
      throw Error(translator.lack("text"));
    return content;
  }
  if (request.is_null())
    throw Error(translator.lack("conversation") +
                (own.contains("text") ? "; plain text needs stage=pt" : ""));
  check_turns(request.at("messages"), place);
  return request.dump();
}

}  // namespace

std::vector<Sample> read_samples(const DatasetInfo& info, bool is_pretraining, int seed) {
  std::vector<Sample> samples;
  for_each_record_in(info.path, [&](const Record& record, const std::string& place) {
    try {
      samples.push_back({place, content_of(info, record, place, is_pretraining)});
    } catch (const Error& error) {
      samples.push_back({place, "", error.what()});
    }
  });
  if (samples.empty()) fail("{} holds no records", info.path.string());
  if (!info.num_samples) return samples;
  // Each record is drawn once before any is drawn again.
  const std::vector<int> order = shuffled(std::ssize(samples), seed);
  std::vector<Sample> drawn(*info.num_samples);
  for (std::size_t i = 0; i < drawn.size(); ++i)
    drawn[i] = samples[i < order.size() ? order[i] : random_bits(seed, i) % order.size()];
  return drawn;
}

}  // namespace chaski::train
