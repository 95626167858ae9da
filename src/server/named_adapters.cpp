#include "server/named_adapters.h"

#include <algorithm>

#include "base/error.h"
#include "model/lora/adapter.h"
#include "model/lora/stored_adapter.h"
#include "model/model.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxNameBytes = 256;

/// What is outside gets the same answer as what is missing.
fs::path inside(const fs::path& folder, const std::string& path) {
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  fs::path whole = error ? root : fs::canonical(root / path, error);
  if (error || std::ranges::mismatch(root, whole).in1 != root.end())
    throw Refusal(404, fmt::format("there is no \"{:.200}\" in the folder of --lora-dir", path));
  return whole;
}

/// An adapter, and its part of the server's memory.
struct Charged {
  explicit Charged(MemoryBudget& budget) : memory(budget) {}

  Reservation memory;
  NamedAdapters::Pointer adapter;
};

/// Of an adapter of that rank, which is read into floats.
std::uint64_t adapter_bytes(const model::ModelSpec& spec, int rank) {
  return max_adapter_weights(spec, rank) * sizeof(float);
}

}  // namespace

NamedAdapters::NamedAdapters(const ServerOptions& options, const model::Model& model)
    : options_(options) {
  if (std::error_code ignored;
      !options.lora_dir.empty() && !fs::is_directory(options.lora_dir, ignored))
    fail("--lora-dir {} is not a folder", options.lora_dir);
  for (const std::string& given : options.lora_modules) {
    const std::size_t sign = given.find('=');
    if (sign == std::string::npos) fail("--lora-modules takes NAME=PATH, not {}", given);
    check_name(given.substr(0, sign), false);
    adapters_[given.substr(0, sign)] =
        std::make_shared<model::Adapter>(open_adapter(model, given.substr(sign + 1)));
  }
}

EngineOptions NamedAdapters::with_room(EngineOptions options) const {
  options.enable_lora |= !adapters_.empty() || !options_.lora_dir.empty();
  const std::optional<int> limit = options.max_lora_rank;
  for (const auto& [name, adapter] : adapters_) {
    if (limit && adapter->largest_rank > *limit)
      fail("the adapter {} has the rank {}, which is above --max-lora-rank {}", name,
           adapter->largest_rank, *limit);
    if (adapter->largest_rank > options.max_lora_rank.value_or(model::kDefaultLoraRank))
      options.max_lora_rank = adapter->largest_rank;
  }
  return options;
}

std::uint64_t NamedAdapters::loadable_bytes(const model::ModelSpec& spec,
                                            const EngineOptions& options) const {
  if (options_.lora_dir.empty()) return 0;
  const int rank =
      std::clamp(options.max_lora_rank.value_or(model::kDefaultLoraRank), 1, model::kMaxLoraRank);
  return options_.max_cpu_loras * adapter_bytes(spec, rank);
}

NamedAdapters::Pointer NamedAdapters::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return adapters_.contains(name) ? adapters_.at(name) : nullptr;
}

std::vector<std::string> NamedAdapters::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names(adapters_.size());
  std::ranges::transform(adapters_, names.begin(), [](const auto& entry) { return entry.first; });
  return names;
}

void NamedAdapters::load(const std::string& name, const std::string& path, bool replaces,
                         const Engine& engine, MemoryBudget& budget) {
  require_folder();
  const fs::path found = inside(options_.lora_dir, path);
  int rank = 0;
  for (const auto stored = model::open_stored_adapter(found, /*offline=*/true);
       const auto& [module, update] : stored.updates)
    rank = std::max(rank, static_cast<int>(update.a->rows()));
  const auto charged = std::make_shared<Charged>(budget);
  charged->memory.cover(adapter_bytes(engine.model().spec, rank));
  charged->adapter = engine.open_adapter(found);
  const std::lock_guard lock(mutex_);
  check_name(name, replaces);
  adapters_[name] = Pointer(charged, charged->adapter.get());
}

void NamedAdapters::unload(const std::string& name) {
  require_folder();
  const std::lock_guard lock(mutex_);
  if (adapters_.erase(name) == 0)
    throw Refusal(404, fmt::format("there is no adapter \"{:.200}\"", name));
}

void NamedAdapters::require_folder() const {
  if (options_.lora_dir.empty())
    throw Refusal(403, "clients may load and unload adapters only if the server has --lora-dir");
}

void NamedAdapters::check_name(const std::string& name, bool replaces) const {
  if (name.empty() || name.size() > kMaxNameBytes)
    fail("an adapter's name should have 1 to {} bytes", kMaxNameBytes);
  if (std::ranges::count(options_.served_model_name, name) > 0 ||
      std::ranges::count(options_.retrieval_models, name, &RetrievalModel::name) > 0 ||
      (adapters_.contains(name) && !replaces))
    fail("the name \"{}\" is taken", name);
  if (!adapters_.contains(name) && std::ssize(adapters_) >= options_.max_cpu_loras)
    fail("there are {} adapters already (--max-cpu-loras)", adapters_.size());
}

}  // namespace chaski::server
