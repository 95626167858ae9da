#include <filesystem>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "base/error.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/strings.h"
#include "base/units.h"
#include "checkpoint/hub/inventory.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/locate.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/line_reader.h"
#include "cli/output.h"
#include "model/model.h"

// The commands that manage the cache of downloads: pull, list and rm.
namespace chaski::cli {
namespace {

namespace hub = checkpoint::hub;

class Pull final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.value("-m,--model,--hf,--hf-repo", options_.model, "A hub name (owner/name)");
    flags.value("--revision", options_.revision, "The hub's branch, tag or commit");
    flags.toggle("--adapter", is_adapter_, "The name is a LoRA adapter's");
    declare_download_folder(flags);
    flags.toggle("-q,--quiet", quiet_, "Print no progress");
  }

  void run() override {
    set_quiet(quiet_);
    if (options_.model.empty()) fail("name a model on the hub, such as owner/name");
    if (std::error_code ignored; std::filesystem::exists(options_.model, ignored))
      fail("{} is a local path, so there is nothing to download", options_.model);
    // Opening a checkpoint refuses an unknown architecture before its weights are fetched.
    const std::filesystem::path path =
        is_adapter_ ? checkpoint::locate(options_.model, checkpoint::Need::Weights,
                                         {.revision = options_.revision, .is_adapter = true})
                    : model::open_checkpoint(options_).path;
    print(path.string() + "\n");
  }

 private:
  ModelOptions options_;
  bool is_adapter_ = false, quiet_ = false;
};

class List final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.toggle("--json", json_, "Print a JSON object for each model");
    declare_download_folder(flags);
  }

  void run() override {
    const std::vector<hub::CachedModel> models = hub::cached_models();
    if (models.empty())
      log_note("{} holds no model; chaski pull downloads one", hub::cache_folder().string());
    std::size_t width = 0;
    for (const hub::CachedModel& model : models) width = std::max(width, model.name.size());
    for (const auto& [name, has_weights, bytes, paths] : models) {
      const Json facts = {{"name", name}, {"bytes", bytes}, {"has_weights", has_weights}};
      print(json_ ? json_text(facts) + "\n"
                  : fmt::format("{:{}}{:>12}{}\n", name, width, format_bytes(bytes),
                                has_weights ? "" : "  no weights to run"));
    }
  }

 private:
  bool json_ = false;
};

class Remove final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.several("MODEL", names_, "Names as chaski list prints them");
    flags.toggle("-y,--yes,-f,--force", is_confirmed_, "Do not ask first");
    declare_download_folder(flags);
  }

  void run() override {
    if (names_.empty()) fail("name a model to delete; chaski list names them");
    // A wrong name stops the command before anything is deleted.
    for (const std::string& name : names_) hub::cached_model(name);
    for (const std::string& name : names_) {
      const hub::CachedModel model = hub::cached_model(name);
      if (!is_confirmed_) confirm(model);
      hub::remove_from_cache(model);
      print(fmt::format("deleted {}, which freed {}\n", model.name, format_bytes(model.bytes)));
    }
  }

 private:
  static void confirm(const hub::CachedModel& model) {
    log_note("deleting {} frees {} in {}, which transformers and other tools share", model.name,
             format_bytes(model.bytes), hub::cache_folder().string());
    const std::string answer = to_lower(read_line("Delete it? [y/N] ").value_or(""));
    if (answer == "y" || answer == "yes") return;
    fail("{} was kept{}", model.name, isatty(STDIN_FILENO) != 0 ? "" : "; --yes deletes it");
  }

  std::vector<std::string> names_;
  bool is_confirmed_ = false;
};

}  // namespace

std::unique_ptr<Command> pull_command() {
  return std::make_unique<Pull>();
}

std::unique_ptr<Command> list_command() {
  return std::make_unique<List>();
}

std::unique_ptr<Command> remove_command() {
  return std::make_unique<Remove>();
}

}  // namespace chaski::cli
