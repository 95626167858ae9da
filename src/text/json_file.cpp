#include "text/json_file.h"

#include <set>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "text/text_file.h"

namespace chaski::text {
namespace {

constexpr int kMaxDepth = 100;

/// A parsed value keeps only the last of two equal keys, so this follows the parser's events.
class RepeatedKeyCheck final : public Json::json_sax_t {
 public:
  explicit RepeatedKeyCheck(std::string_view source) : source_(source) {}

  bool start_object(std::size_t /*size*/) override {
    open_objects_.emplace_back();
    return ++depth_ <= kMaxDepth;
  }
  bool key(std::string& name) override {
    if (!open_objects_.back().insert(name).second)
      fail("{} has the key \"{:.60}\" twice in one object; keep one", source_, name);
    return true;
  }
  bool end_object() override {
    open_objects_.pop_back();
    return end_array();
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(std::size_t /*size*/) override { return ++depth_ <= kMaxDepth; }
  bool end_array() override {
    --depth_;
    return true;
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

 private:
  std::string_view source_;
  int depth_ = 0;
  std::vector<std::set<std::string>> open_objects_;
};

}  // namespace

void check_user_json(std::string_view text, std::string_view source) {
  RepeatedKeyCheck check(source);
  if (Json::sax_parse(text, &check)) return;
  parse_json(text, source);  // It words the error.
  fail("{} nests JSON more than {} levels deep", source, kMaxDepth);
}

Json parse_user_json(std::string_view text, std::string_view source) {
  check_user_json(text, source);
  return parse_json(text, source);
}

Json read_json_file(const std::filesystem::path& path) {
  return parse_user_json(read_text_file(path), path.string());
}

bool has_json_extension(const std::filesystem::path& path) {
  const std::string extension = to_lower(path.extension().string());
  return extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
}

}  // namespace chaski::text
