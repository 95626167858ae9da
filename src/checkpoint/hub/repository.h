#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/layout.h"

namespace chaski::checkpoint::hub {

/// The hub does not list the model or refuses its files, so a copy in the cache may stand in.
class Unavailable : public Error {
 public:
  using Error::Error;
};

/// One revision of a model on a Hugging Face hub.
class Repository {
 public:
  /// Asks the hub which commit the revision is, and which files it has. `may_wait` says whether to
  /// retry a transient failure of that. It throws Unavailable.
  Repository(std::string name, std::string revision, const Cache& cache,
             std::function<bool()> may_wait);

  const std::string& commit() const { return commit_; }
  FileNames names() const;

  /// Downloads those of `names` that the cache lacks or has damaged, and returns the revision's
  /// folder. None of them appears there until all have the hashes that the hub lists.
  std::filesystem::path fetch(const FileNames& names) const;

 private:
  void list();
  std::string get_page(std::string& url) const;
  /// Throws NetworkError or Unavailable if the response is a failure.
  void check(const HttpResponse& response, const std::string& url) const;
  [[noreturn]] void fail_gated() const;

  void discard_damaged(const std::string& name) const;
  /// Returns whether the blob is new.
  bool ensure_blob(const std::string& name) const;
  void download(const std::string& name, const std::filesystem::path& partial) const;

  std::string name_, revision_, endpoint_, token_, commit_;
  const Cache& cache_;
  std::function<bool()> may_wait_;
  Listing files_;
};

}  // namespace chaski::checkpoint::hub
