#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "chaski/engine.h"
#include "model/model.h"
#include "server/memory_budget.h"
#include "server/options.h"

namespace chaski::server {

/// The adapters that requests can name. Any thread may call these functions.
class NamedAdapters {
 public:
  using Pointer = std::shared_ptr<const model::Adapter>;

  /// Reads those of `--lora-modules`. `options` must outlive this.
  NamedAdapters(const ServerOptions& options, const model::Model& model);

  /// `options`, with room for these.
  EngineOptions with_room(EngineOptions options) const;
  /// The most memory that the adapters which clients load could take.
  std::uint64_t loadable_bytes(const model::ModelSpec& spec, const EngineOptions& options) const;

  /// Null for any other name.
  Pointer find(const std::string& name) const;
  std::vector<std::string> names() const;

  // For clients, and so only with `--lora-dir`. Requests that have begun keep their adapter.
  void load(const std::string& name, const std::string& path, bool replaces, const Engine& engine,
            MemoryBudget& budget);
  void unload(const std::string& name);

 private:
  void require_folder() const;
  void check_name(const std::string& name, bool replaces) const;

  const ServerOptions& options_;
  mutable std::mutex mutex_;
  std::map<std::string, Pointer> adapters_;
};

}  // namespace chaski::server
