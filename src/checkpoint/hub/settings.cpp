#include "checkpoint/hub/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <optional>

#include <boost/algorithm/string/trim.hpp>
#include <pwd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/strings.h"
#include "base/system/environment.h"
#include "base/system/files.h"

namespace chaski::checkpoint::hub {
namespace {

namespace fs = std::filesystem;

constexpr long kDefaultListingSeconds = 10;
// A mirror may fetch a whole file from the hub before it sends the first byte.
constexpr long kDefaultDownloadSeconds = 120;

/// As Python's os.path.expanduser.
std::string expand_user(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  if (const auto home = environment("HOME"); home && user.empty()) return *home + path.substr(end);
  const passwd* account = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return account != nullptr ? account->pw_dir + path.substr(end) : path;
}

/// As Python's os.path.expandvars, which leaves the names of unset variables in place.
std::string expand_variables(std::string path) {
  for (std::size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const std::size_t braces = path[at + 1] == '{' ? 1 : 0;
    const std::size_t first = at + 1 + braces;
    std::size_t end = first;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const char* value = std::getenv(path.substr(first, end - first).c_str());
    if (value == nullptr || (braces == 1 && path[end] != '}')) {
      ++at;
    } else {
      path.replace(at, end + braces - at, value);
      at += std::string_view(value).size();
    }
  }
  return path;
}

std::optional<fs::path> path_from(const char* variable) {
  const std::optional<std::string> path = environment(variable);
  if (!path) return std::nullopt;
  return expand_variables(expand_user(*path));
}

fs::path home() {
  return path_from("HF_HOME").value_or(user_cache_folder() / "huggingface");
}

bool is_true(const char* variable) {
  const std::string value = to_lower(environment(variable).value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

long seconds_from(const char* variable, long fallback) {
  const std::string text = boost::trim_copy(environment(variable).value_or("0"));
  long seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || *end != '\0' || seconds < 0)
    fail("{} is \"{:.40}\"; set it to a whole number of seconds", variable, text);
  return seconds > 0 ? seconds : fallback;
}

std::string clean_token(std::string text) {
  if (constexpr std::string_view kBom = "\xEF\xBB\xBF"; text.starts_with(kBom))
    text.erase(0, kBom.size());
  std::erase_if(text, [](char c) { return c == '\r' || c == '\n'; });
  return boost::trim_copy(text);
}

}  // namespace

std::string endpoint() {
  std::string url = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string token() {
  if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (std::string found = clean_token(environment(variable).value_or("")); !found.empty())
      return found;
  }
  const fs::path file = path_from("HF_TOKEN_PATH").value_or(home() / "token");
  std::error_code ignored;
  return fs::exists(file, ignored) ? clean_token(read_file(file)) : "";
}

fs::path cache_folder() {
  return path_from("HF_HUB_CACHE")
      .value_or(path_from("HUGGINGFACE_HUB_CACHE").value_or(home() / "hub"));
}

fs::path user_cache_folder() {
  const std::string usual = expand_user("~/.cache");
  // A user with no account has no home.
  return path_from("XDG_CACHE_HOME").value_or(usual.starts_with('~') ? ".cache" : usual);
}

bool is_offline() {
  return is_true(environment("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

bool are_symlinks_disabled() {
  return is_true("HF_HUB_DISABLE_SYMLINKS");
}

bool are_progress_bars_disabled() {
  return is_true("HF_HUB_DISABLE_PROGRESS_BARS");
}

long listing_timeout_seconds() {
  return seconds_from("HF_HUB_ETAG_TIMEOUT", kDefaultListingSeconds);
}

long download_timeout_seconds() {
  return seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", kDefaultDownloadSeconds);
}

}  // namespace chaski::checkpoint::hub
