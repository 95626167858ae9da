#include "train/data/dataset_info.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/nearest.h"
#include "text/json_file.h"

namespace chaski::train {
namespace {

void check_keys(const Fields& fields, std::initializer_list<std::string_view> known) {
  for (const std::string& key : fields.keys()) {
    if (fields.is_set(key) && std::ranges::count(known, key) == 0)
      fail("{}: \"{:.60}\" is not supported; the nearest keys that are: {}", fields.source(), key,
           nearest_names(key, {known.begin(), known.end()}));
  }
}

void read_columns(const Fields& columns, DatasetInfo& info) {
  check_keys(columns, {"prompt", "query", "response", "history", "messages", "system", "tools"});
  // As in LLaMA-Factory, an entry that lists its columns has no others.
  info.columns.clear();
  for (const std::string& key : columns.keys()) {
    if (columns.is_set(key)) info.columns[key] = columns.require<std::string>(key);
  }
}

void read_tags(const Fields& tags, DatasetInfo& info) {
  check_keys(tags, {"role_tag", "content_tag", "user_tag", "assistant_tag", "observation_tag",
                    "function_tag", "system_tag"});
  info.role_tag = tags.get<std::string>("role_tag", "");
  info.content_tag = tags.get<std::string>("content_tag", "");
  for (const auto& [key, role] : {std::pair("user_tag", "human"),
                                  {"assistant_tag", "gpt"},
                                  {"system_tag", "system"},
                                  {"observation_tag", "observation"},
                                  {"function_tag", "function_call"}}) {
    if (tags.has(key)) info.roles[tags.require<std::string>(key)] = role;
  }
}

}  // namespace

DatasetInfo find_dataset(const std::filesystem::path& folder, const std::string& name) {
  const std::filesystem::path path = folder / "dataset_info.json";
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    fail("there is no {} to find the data set {:.100} in; set dataset_dir, or give --data FILE",
         path.string(), name);
  const Json json = text::read_json_file(path);
  const Fields all(json, path.string());
  if (!all.has(name)) {
    const std::vector<std::string> names = all.keys();
    fail("{} has no data set {:.100}; the nearest are {}", path.string(), name,
         nearest_names(name, std::vector<std::string_view>(names.begin(), names.end())));
  }
  const Fields entry(json.at(name), fmt::format("{}, entry {:.100}", path.string(), name));
  for (const char* key :
       {"hf_hub_url", "ms_hub_url", "om_hub_url", "script_url", "cloud_file_name"}) {
    if (entry.has(key))
      fail("{}: \"{}\" is not supported; download the data, and name it with \"file_name\"",
           entry.source(), key);
  }
  check_keys(entry,
             {"file_name", "file_sha1", "formatting", "columns", "tags", "num_samples", "split"});
  check_choice(entry.source() + ": split", entry.get<std::string>("split", "train"), {"train"});
  const auto formatting = entry.get<std::string>("formatting", "alpaca");
  check_choice(entry.source() + ": formatting", formatting, {"alpaca", "sharegpt", "openai"});

  DatasetInfo info{
      folder / entry.require<std::string>("file_name"),
      formatting == "alpaca" ? DatasetInfo::Formatting::Alpaca : DatasetInfo::Formatting::Turns,
      {{"prompt", "instruction"},
       {"query", "input"},
       {"response", "output"},
       {"messages", formatting == "openai" ? "messages" : "conversations"}}};
  if (const std::optional<Fields> columns = entry.child("columns")) read_columns(*columns, info);
  if (const std::optional<Fields> tags = entry.child("tags")) read_tags(*tags, info);
  info.num_samples = entry.find<int>("num_samples");
  check_flag(entry.source() + ": num_samples", info.num_samples, 1, 1 << 26);
  return info;
}

}  // namespace chaski::train
