#include "checkpoint/hub/repository.h"

#include <algorithm>
#include <cstdio>
#include <memory>

#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/units.h"
#include "checkpoint/http.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::size_t kMaxPageBytes = 64 << 20;
constexpr int kMaxPages = 1000;
constexpr int kAttemptsWithoutProgress = 2;

fs::path hugging_face_home() {
  const fs::path cache =
      environment("XDG_CACHE_HOME").value_or(environment("HOME").value_or(".") + "/.cache");
  return environment("HF_HOME").value_or(cache / "huggingface");
}

std::string first_word_of(const fs::path& path) {
  if (std::error_code ignored; !fs::exists(path, ignored)) return {};
  const std::string text = read_file(path);
  return text.substr(0, text.find_first_of(" \r\n"));
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

File open_to_append(const fs::path& path) {
  fs::create_directories(path.parent_path());
  File file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (!file) fail("cannot write {}: {}", path.string(), last_system_error());
  return file;
}

/// Makes `path` in one step, so that others see the old one or the new.
void replace_with(const fs::path& path, const std::function<void(const fs::path&)>& make) {
  fs::create_directories(path.parent_path());
  const fs::path draft = path.parent_path() / fmt::format(".draft-{}", getpid());
  fs::remove(draft);
  make(draft);
  fs::rename(draft, path);
}

}  // namespace

HubRepository::HubRepository(std::string name, std::string revision)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      endpoint_(environment("HF_ENDPOINT").value_or("https://huggingface.co")),
      token_(environment("HF_TOKEN").value_or(first_word_of(hugging_face_home() / "token"))) {
  if (!stays_inside(revision_)) fail("\"{}\" is not a branch, tag or commit", revision_);
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
  const std::size_t slash = name_.find('/');
  folder_ = fs::path(environment("HF_HUB_CACHE").value_or(hugging_face_home() / "hub")) /
            fmt::format("models--{}--{}", name_.substr(0, slash), name_.substr(slash + 1));
}

std::optional<fs::path> HubRepository::cached_snapshot() const {
  const std::string commit =
      is_hash(revision_) ? revision_ : first_word_of(folder_ / "refs" / revision_);
  const fs::path snapshot = folder_ / "snapshots" / commit;
  return is_hash(commit) && fs::is_directory(snapshot) ? std::optional(snapshot) : std::nullopt;
}

FileNames HubRepository::list() {
  const std::string api = fmt::format("{}/api/models/{}", endpoint_, name_);
  std::string url = fmt::format("{}/revision/{}", api, escape_segment(revision_));
  commit_ = Fields(parse_json(get_page(url), api), api).require<std::string>("sha");
  if (!is_hash(commit_)) fail("{} gave \"{:.60}\" for a commit", api, commit_);

  url = fmt::format("{}/tree/{}?recursive=true", api, commit_);
  for (int page = 0; !url.empty() && page < kMaxPages; ++page) {
    for (const Json& item : parse_json(get_page(url), api)) {
      const Fields entry(item, api);
      if (entry.get<std::string>("type", "") != "file") continue;
      const auto path = entry.require<std::string>("path");
      const auto blob = entry.child("lfs").value_or(entry).require<std::string>("oid");
      if (!stays_inside(path) || !is_hash(blob)) fail("{} lists a bad file, \"{:.60}\"", api, path);
      files_[path] = {blob, static_cast<std::uint64_t>(entry.require<std::int64_t>("size"))};
    }
  }
  FileNames names;
  for (const auto& [name, file] : files_) names.push_back(name);
  return names;
}

fs::path HubRepository::fetch(const FileNames& names) const {
  fs::path snapshot = folder_ / "snapshots" / commit_;
  FileNames missing;
  for (const std::string& name : names) {
    if (!files_.contains(name)) fail("{} lacks {}; try another --revision", name_, name);
    if (!fs::exists(snapshot / name)) missing.push_back(name);
  }
  for (const std::string& name : missing) download(name, files_.at(name));
  for (const std::string& name : missing) {
    replace_with(snapshot / name, [&](const fs::path& link) {
      const fs::path blob = folder_ / "blobs" / files_.at(name).blob;
      fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
    });
  }
  if (cached_snapshot() != snapshot && !is_hash(revision_)) {
    replace_with(folder_ / "refs" / revision_,
                 [&](const fs::path& to) { write_file(to, commit_); });
  }
  return snapshot;
}

/// Moves `url` on to the next page, or empties it.
std::string HubRepository::get_page(std::string& url) const {
  std::string body;
  const HttpResponse response = http_get({url, token_}, [&](std::string_view bytes) {
    if (body.append(bytes).size() > kMaxPageBytes) fail("{} is too long for a listing", url);
  });
  check_status(response.status, url);
  // Mirrors pass on links that name the hub behind them, which must not get our token.
  const std::size_t query = response.next_page.find('?');
  url = query == std::string::npos
            ? ""
            : url.substr(0, url.find('?')) + response.next_page.substr(query);
  return body;
}

void HubRepository::check_status(int status, const std::string& url) const {
  if (status == 401 || status == 403) {
    fail(
        "{} is no file or folder here, and {} refuses it (HTTP {}); check the name, and for a "
        "gated or private model set HF_TOKEN",
        name_, endpoint_, status);
  }
  if (status == 404) {
    fail(
        "{} is no file or folder here, and {} has no such model at revision {}; check the name "
        "and --revision",
        name_, endpoint_, revision_);
  }
  if (status != 200 && status != 206) {
    throw NetworkError(fmt::format("cannot fetch {}: HTTP {}", url, status));
  }
}

void HubRepository::download(const std::string& name, const RemoteFile& file) const {
  const File lock =
      open_to_append(folder_.parent_path() / ".locks" / folder_.filename() / (file.blob + ".lock"));
  if (flock(fileno(lock.get()), LOCK_EX | LOCK_NB) != 0) {
    log_note("waiting for another program that is downloading {}", name);
    flock(fileno(lock.get()), LOCK_EX);
  }
  const fs::path blob = folder_ / "blobs" / file.blob;
  if (fs::exists(blob)) return;

  const fs::path partial = blob.string() + ".incomplete";
  const File output = open_to_append(partial);
  if (fs::file_size(partial) > file.size) fs::resize_file(partial, 0);
  std::uint64_t done = fs::file_size(partial);
  if (const std::uint64_t room = fs::space(folder_).available; room < file.size - done) {
    fail("{} needs {} but the disk of {} has {}; free some, or set HF_HOME", name,
         format_bytes(file.size - done), folder_.string(), format_bytes(room));
  }
  std::string url = fmt::format("{}/{}/resolve/{}", endpoint_, name_, commit_);
  for (const fs::path& segment : fs::path(name)) url += "/" + escape_segment(segment.string());

  Progress progress("downloading " + name, file.size);
  const auto receive = [&](std::string_view bytes) {
    if (bytes.size() > file.size - done) {
      fs::remove(partial);
      fail("{} is longer than the hub says it is; try again later", url);
    }
    if (std::fwrite(bytes.data(), 1, bytes.size(), output.get()) != bytes.size()) {
      fail("cannot write {}: {}", partial.string(), last_system_error());
    }
    progress.set(done += bytes.size());
  };
  for (int stalls = 0; done < file.size;) {
    const std::uint64_t before = done;
    std::string cause = "the hub sent too little";
    try {
      check_status(http_get({url, token_, done}, receive).status, url);
    } catch (const NetworkError& error) {
      cause = error.what();
    }
    stalls = done > before ? 0 : stalls + 1;
    if (stalls == kAttemptsWithoutProgress) {
      fail("the download of {} stopped at {} of {} ({}); run the command again to resume it", name,
           format_bytes(done), format_bytes(file.size), cause);
    }
  }
  if (std::fflush(output.get()) != 0 || fsync(fileno(output.get())) != 0) {
    fail("cannot write {}: {}", partial.string(), last_system_error());
  }
  fs::rename(partial, blob);
}

}  // namespace chaski::checkpoint
