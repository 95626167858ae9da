#include "checkpoint/hub/repository.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/units.h"
#include "checkpoint/hub/retries.h"
#include "checkpoint/hub/settings.h"

namespace chaski::checkpoint::hub {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr std::size_t kMaxPageBytes = 64 << 20;
constexpr int kMaxPages = 1000;
constexpr long kMinRetriedListingSeconds = 60;
constexpr int kMaxDownloads = 3;
// A file up to this size may be a config or a tokenizer that someone edited.
constexpr std::uint64_t kMaxKeptBytes = 64 << 20;

File create_or_open(const fs::path& path, const char* mode) {
  fs::create_directories(path.parent_path());
  const File created(std::fopen(path.c_str(), "ae"), std::fclose);
  const std::string cause = last_system_error();
  File file(std::fopen(path.c_str(), mode), std::fclose);
  if (!file)
    fail("cannot write {}: {}; set HF_HOME to another folder", path.string(),
         created ? last_system_error() : cause);
  return file;
}

/// Some file systems have no locks. Two downloads then write the same bytes to the same places.
File lock(const fs::path& path, const std::string& name) {
  // NFS locks only a file that is open for writing, but another user's may be read-only.
  const bool is_foreign = fs::exists(path) && access(path.c_str(), W_OK) != 0;
  File file = create_or_open(path, is_foreign ? "re" : "r+e");
  const auto is_held = [&] {
    return flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  };
  if (is_held()) log_note("waiting for another program that is downloading {}", name);
  while (is_held()) pause(0.1);
  return file;
}

/// `url` with the query of the response's next page, or nothing after the last page. Mirrors pass
/// on links that name the hub behind them, which must not get our token.
std::string next_page(const std::string& url, const HttpResponse& response) {
  const std::string links = response.header("link");
  const std::size_t end = links.find(">; rel=\"next\"");
  if (end == std::string::npos) return {};
  const std::size_t query = links.find('?', links.rfind('<', end));
  return query < end ? url.substr(0, url.find('?')) + links.substr(query, end - query) : "";
}

}  // namespace

Repository::Repository(std::string name, std::string revision, const Cache& cache,
                       std::function<bool()> may_wait)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      endpoint_(endpoint()),
      token_(token()),
      cache_(cache),
      may_wait_(std::move(may_wait)) {
  list();
}

FileNames Repository::names() const {
  FileNames names;
  for (const auto& [name, file] : files_) names.push_back(name);
  return names;
}

void Repository::list() {
  const std::string api = fmt::format("{}/api/models/{}", endpoint_, name_);
  std::string url = fmt::format("{}/revision/{}", api, escape_segment(revision_));
  commit_ = Fields(parse_json(get_page(url), api), api).require<std::string>("sha");
  if (!is_hash(commit_)) fail("{} gave \"{:.60}\" for a commit", api, commit_);

  url = fmt::format("{}/tree/{}?recursive=true", api, commit_);
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMaxPages) fail("{} lists more than {} pages of files", api, kMaxPages);
    for (const Json& item : parse_json(get_page(url), api)) {
      const Fields entry(item, api);
      if (entry.get<std::string>("type", "") != "file") continue;
      const auto path = entry.require<std::string>("path");
      const auto hash = entry.child("lfs").value_or(entry).require<std::string>("oid");
      const auto size = entry.require<std::int64_t>("size");
      // The hub hides the hashes of a gated model's files.
      if (hash.starts_with('*')) fail_gated();
      if (!stays_inside(path) || !is_hash(hash) || size < 0)
        fail("{} lists a bad file, \"{:.60}\"", api, path);
      files_[path] = {hash, static_cast<std::uint64_t>(size)};
    }
  }
}

/// Moves `url` on to the next page, or empties it.
std::string Repository::get_page(std::string& url) const {
  HttpRequest request{url, token_, 0, listing_timeout_seconds()};
  for (Retries retries;;) {
    std::string body;
    HttpResponse response;
    try {
      response = http_get(request, [&](std::string_view bytes) {
        if (body.append(bytes).size() > kMaxPageBytes) fail("{} is too long for a listing", url);
      });
      check(response, url);
      // A network's sign-in page answers for every address.
      if (!Json::accept(body))
        throw NetworkError(fmt::format(
            "{} does not answer as a hub does; check the network and HF_ENDPOINT", url));
      url = next_page(url, response);
      return body;
    } catch (const NetworkError& error) {
      if (!error.is_transient() || !may_wait_() || !retries.wait(error.what(), response))
        throw Unavailable(error.what());
      request.timeout_seconds = std::max(request.timeout_seconds, kMinRetriedListingSeconds);
    }
  }
}

void Repository::check(const HttpResponse& response, const std::string& url) const {
  if (response.ok()) return;
  const std::string code = response.header("x-error-code");
  const std::string message = response.header("x-error-message");
  const std::string status =
      fmt::format("HTTP {}{}{:.200}", response.status, message.empty() ? "" : ": ", message);
  if (code == "GatedRepo") fail_gated();
  if (code == "RevisionNotFound") fail("{} has no revision {}; check --revision", name_, revision_);
  if (response.status == 401 || response.status == 403) {
    throw Unavailable(
        fmt::format("{} refuses {} ({}); check the name, and for a gated or private model accept "
                    "its licence and set HF_TOKEN",
                    endpoint_, name_, status));
  }
  if (response.status == 404 && files_.empty()) {
    throw Unavailable(fmt::format("{} has no {} at revision {}; check the name and --revision",
                                  endpoint_, name_, revision_));
  }
  throw NetworkError(fmt::format("cannot fetch {}: {}", url, status),
                     is_transient(response.status));
}

void Repository::fail_gated() const {
  throw Unavailable(fmt::format("{}/{} is gated{}; accept its licence and set HF_TOKEN", endpoint_,
                                name_, token_.empty() ? "" : ", and the token has no access"));
}

fs::path Repository::fetch(const FileNames& names) const {
  fs::path snapshot = cache_.snapshot(commit_);
  FileNames missing;
  for (const std::string& name : names) {
    if (!files_.contains(name)) fail("{} lacks {}; try another --revision", name_, name);
    if (!cache_.is_intact(snapshot / name, files_.at(name), name)) missing.push_back(name);
  }
  std::vector<bool> is_new;
  is_new.reserve(missing.size());
  for (const std::string& name : missing) is_new.push_back(ensure_blob(name));
  cache_.save_listing(commit_, files_);
  // Names may share a blob, which only the first of them may take away.
  for (std::size_t i = missing.size(); i-- > 0;)
    cache_.link(snapshot / missing[i], files_.at(missing[i]), is_new[i]);
  return snapshot;
}

void Repository::discard_damaged(const std::string& name) const {
  const ListedFile& file = files_.at(name);
  const fs::path path = cache_.snapshot(commit_) / name;
  if (!fs::exists(path) || cache_.is_intact(path, file, name)) return;
  if (std::max<std::uint64_t>(file.size, fs::file_size(path)) <= kMaxKeptBytes) {
    log_warning(
        "the cache's {} differs from the hub's, so it is fetched again and the old one is kept as "
        "{}; "
        "to run an edited model, copy its folder and give that to -m",
        name, cache_.keep_copy(path).string());
  } else {
    log_warning("the cache's {} is damaged, so it is fetched again", name);
  }
  fs::remove(path);
}

bool Repository::ensure_blob(const std::string& name) const {
  const ListedFile& file = files_.at(name);
  const File held = lock(cache_.lock_file(file), name);
  discard_damaged(name);
  const fs::path blob = cache_.blob(file);
  if (cache_.is_intact(blob, file, name)) return false;
  fs::remove(blob);

  const fs::path partial = cache_.partial_blob(file);
  for (int downloads = 0; downloads < kMaxDownloads; ++downloads) {
    if (downloads > 0) log_note("{} arrived damaged, so it is fetched again", name);
    download(name, partial);
    if (cache_.is_intact(partial, file, name)) {
      fs::rename(partial, blob);
      return true;
    }
    fs::remove(partial);
  }
  fail(
      "{} arrived damaged {} times: its hash is not the {} that {} lists; check any proxy or "
      "mirror, or try again later",
      name, kMaxDownloads, file.hash, endpoint_);
}

/// Completes `partial`. If the hub sends too much, the file is left too long, and so not intact.
void Repository::download(const std::string& name, const fs::path& partial) const {
  const std::uint64_t size = files_.at(name).size;
  const File output = create_or_open(partial, "r+e");
  if (fs::file_size(partial) > size) fs::resize_file(partial, 0);
  std::uint64_t done = fs::file_size(partial);
  const auto check_write = [&](bool is_written) {
    if (!is_written) fail("cannot write {}: {}", partial.string(), last_system_error());
  };
  check_write(fseeko(output.get(), static_cast<off_t>(done), SEEK_SET) == 0);
  if (const std::uint64_t room = fs::space(partial).available; room < size - done) {
    fail("{} needs {} but the disk of {} has {}; free some, or set HF_HOME", name,
         format_bytes(size - done), partial.parent_path().string(), format_bytes(room));
  }
  std::string url = fmt::format("{}/{}/resolve/{}", endpoint_, name_, commit_);
  for (const fs::path& segment : fs::path(name)) url += "/" + escape_segment(segment.string());

  Progress progress("downloading " + name, size);
  const auto receive = [&](std::string_view bytes) {
    check_write(std::fwrite(bytes.data(), 1, bytes.size(), output.get()) == bytes.size());
    progress.set(done += bytes.size());
    if (done > size) throw NetworkError("the hub sent too much");
  };
  Retries retries;
  while (done < size) {
    const std::uint64_t before = done;
    HttpResponse failure;
    try {
      const HttpResponse response =
          http_get({url, token_, done, download_timeout_seconds()}, receive);
      if (!response.ok()) failure = response;
      check(response, url);
      if (done < size) throw NetworkError("the hub sent too little", true);
    } catch (const NetworkError& error) {
      if (done > before) {
        retries = {};
      } else if (!error.is_transient() || !retries.wait(error.what(), failure)) {
        fail("the download of {} stopped at {} of {} ({}); run the command again to resume it",
             name, format_bytes(done), format_bytes(size), error.what());
      }
    }
  }
  check_write(std::fflush(output.get()) == 0 && fsync(fileno(output.get())) == 0);
}

}  // namespace chaski::checkpoint::hub
