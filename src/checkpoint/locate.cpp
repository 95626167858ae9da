#include "checkpoint/locate.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/name.h"
#include "checkpoint/hub/repository.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/shards.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;
using hub::ModelName;

/// Makes sure of these files, and returns their folder.
using Fetch = std::function<fs::path(const FileNames&)>;

struct Wanted {
  ModelName name;
  Need need;
  bool config_only, is_adapter;
};

// transformers downloads only the one of these that it reads.
constexpr auto kVocabularyNames = std::to_array<std::string_view>(
    {"tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "vocab.txt"});

bool wants_gguf(const FileNames& names, const ModelName& name) {
  return !name.variant.empty() || holds_only_gguf(names);
}

/// The files of a PEFT adapter, or none.
FileNames adapter_files(const FileNames& names) {
  for (const char* weights : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (!contains(names, "adapter_config.json") || !contains(names, weights)) continue;
    FileNames files = {"adapter_config.json", weights};
    // An adapter that chaski trained is served with its own template.
    for (const char* more : {"chaski_training.json", "chat_template.jinja",
                             "additional_chat_templates/tool_use.jinja"}) {
      if (contains(names, "chaski_training.json") && contains(names, more))
        files.emplace_back(more);
    }
    return files;
  }
  return {};
}

fs::path gather_adapter(const FileNames& names, const ModelName& name, const Fetch& fetch) {
  if (const FileNames files = adapter_files(names); name.variant.empty() && !files.empty())
    return fetch(files);
  if (!wants_gguf(names, name))
    fail("{} has no adapter_config.json with an adapter's weights", name.repository);
  const std::string file = choose_gguf(names, name);
  return fetch({file}) / file;
}

/// Chooses among `names` what is wanted of the model, and returns the path to open.
fs::path gather(const FileNames& names, const Wanted& wanted, const Fetch& fetch) {
  const auto& [name, need, config_only, is_adapter] = wanted;
  if (is_adapter) return gather_adapter(names, name, fetch);
  if (wants_gguf(names, name)) {
    const std::string first = choose_gguf(names, name);
    return fetch(need == Need::Weights ? gguf_parts(first) : FileNames{first}) / first;
  }
  if (need != Need::Tokenizer && !contains(names, kConfigName) && !adapter_files(names).empty())
    fail("{0} is a LoRA adapter; name its base model too: -m MODEL --lora {0}", name.repository);
  FileNames small;
  for (const std::string& file : names) {
    if (file == kConfigName || file == kGenerationConfigName || file == kMetaConfigName ||
        std::ranges::count(kQuantizerConfigNames, file) > 0 || is_sentence_config(file) ||
        (!config_only && std::ranges::count(kTokenizerFileNames, file) > 0)) {
      small.push_back(file);
    }
  }
  if (small.empty()) fail("{} has no config, tokenizer or GGUF file", name.repository);
  fs::path folder = fetch(small);
  if (need != Need::Weights) return folder;
  const FileNames weights = choose_weights(names, name.repository);
  fetch(weights);
  if (const FileNames dense = module_weights(names); !dense.empty()) fetch(dense);
  // An adapter beside the weights is a part of the model.
  if (const FileNames adapter = adapter_files(names); !adapter.empty()) fetch(adapter);
  if (is_index(weights.front())) fetch(indexed_shards(folder / weights.front()));
  return folder;
}

/// Without these files a model would still run, but end its replies, frame a chat or pool
/// otherwise.
void check_companions(const FileNames& cached, const hub::Listing& listing, const Wanted& wanted) {
  const auto is_vocabulary = [](const std::string& file) {
    return std::ranges::count(kVocabularyNames, file) > 0;
  };
  // transformers downloads a processor's template only with the processor.
  const auto is_spare = [](const std::string& file) { return file == "chat_template.json"; };
  const bool reads_tokenizer = !wanted.config_only && std::ranges::any_of(cached, is_vocabulary);
  for (const auto& [file, listed] : listing) {
    const bool is_needed = file == kGenerationConfigName || is_sentence_config(file)
                               ? wanted.need == Need::Weights
                               : reads_tokenizer && !is_vocabulary(file) && !is_spare(file) &&
                                     std::ranges::count(kTokenizerFileNames, file) > 0;
    if (is_needed && !contains(cached, file)) fail("it lacks {}", file);
  }
}

/// What a snapshot's file should be. Without a listing, the name of the blob that it links to says.
std::optional<hub::ListedFile> expected_of(const fs::path& path, const std::string& file,
                                           const hub::Listing& listing) {
  if (listing.contains(file)) return listing.at(file);
  const std::string blob = fs::is_symlink(path) ? fs::read_symlink(path).filename() : "";
  if (!hub::is_hash(blob)) return std::nullopt;
  return hub::ListedFile{blob, fs::file_size(path)};
}

/// Throws an Error that says what is wrong with the copy, unless it is whole and intact.
fs::path find_in_cache(const hub::Cache& cache, const Wanted& wanted) {
  const std::string commit = cache.commit_of(wanted.name.revision);
  const FileNames names = cache.names_in(commit);
  if (names.empty()) fail("none of it was downloaded");
  const hub::Listing listing = cache.saved_listing(commit);
  if (!wanted.is_adapter && !wants_gguf(names, wanted.name)) {
    if (wanted.need == Need::Weights && !has_safetensors_or_pytorch(names))
      fail("it lacks the weights");
    check_companions(names, listing, wanted);
  }
  return gather(names, wanted, [&](const FileNames& files) {
    for (const std::string& file : files) {
      if (!contains(names, file)) fail("it lacks {}", file);
      const fs::path path = cache.snapshot(commit) / file;
      const std::optional<hub::ListedFile> expected = expected_of(path, file, listing);
      if (expected && !cache.is_intact(path, *expected, file))
        fail("{} is damaged or edited", path.string());
    }
    return cache.snapshot(commit);
  });
}

fs::path use_cache(const hub::Cache& cache, const Wanted& wanted, std::string_view why_offline) {
  try {
    return find_in_cache(cache, wanted);
  } catch (const Error& error) {
    fail("{} is no file or folder here, and is not whole in the cache ({}); {}",
         wanted.name.repository, error.what(), why_offline);
  }
}

fs::path download(const hub::Cache& cache, const Wanted& wanted) {
  const auto lacks_copy = [&] {
    try {
      return find_in_cache(cache, wanted).empty();
    } catch (const Error&) {
      return true;
    }
  };
  const auto& [repository_name, variant, revision] = wanted.name;
  const hub::Repository repository(repository_name, revision, cache, lacks_copy);
  const FileNames names = repository.names();
  if (wanted.config_only && wants_gguf(names, wanted.name))
    fail(
        "a GGUF file's config is inside it; download the file, or name the original model with "
        "--quantization");
  fs::path path =
      gather(names, wanted, [&](const FileNames& files) { return repository.fetch(files); });

  // An older commit's weights stay within reach offline until the new commit's have arrived.
  const FileNames older = cache.names_in(cache.commit_of(revision));
  if (wanted.need == Need::Weights ||
      !(has_safetensors_or_pytorch(older) || holds_only_gguf(older)))
    cache.set_ref(revision, repository.commit());
  return path;
}

}  // namespace

fs::path locate(const std::string& name, Need need, const HubOptions& options) {
  if (std::error_code ignored; fs::exists(name, ignored)) {
    if (!options.revision.empty()) log_warning("--revision does not apply to the local {}", name);
    return name;
  }
  const std::optional<ModelName> parsed = hub::parse_name(name);
  if (!parsed) fail("{} is not a file, a folder, or a hub name such as owner/model", name);
  Wanted wanted{*parsed, need, options.config_only, options.is_adapter};
  std::string& revision = wanted.name.revision;
  if (revision.empty()) revision = options.revision.empty() ? "main" : options.revision;
  if (!options.revision.empty() && options.revision != revision)
    fail("{} names the revision {}, and --revision another; leave one out", name, revision);
  if (!stays_inside(revision)) fail("\"{}\" is not a branch, tag or commit", revision);

  std::optional<QuietThread> quiet;
  if (hub::are_progress_bars_disabled() && !is_quiet()) quiet.emplace(true);
  try {
    const hub::Cache cache(wanted.name.repository);
    if (options.offline || hub::is_offline())
      return use_cache(cache, wanted, "run once without --offline or HF_HUB_OFFLINE");
    try {
      return download(cache, wanted);
    } catch (const hub::Unavailable& error) {
      fs::path cached = use_cache(cache, wanted, error.what());
      log_warning("{}; using the copy in the cache", error.what());
      return cached;
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot use the cache at {}: {}; set HF_HOME to another folder", error.path1().string(),
         error.code().message());
  }
}

}  // namespace chaski::checkpoint
