#include "cli/input_files.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "checkpoint/layout.h"
#include "checkpoint/locate.h"
#include "plan/training/llama_factory.h"

namespace chaski::cli {
namespace {

namespace fs = std::filesystem;

// Results may be kept in a model's folder, so its own files are told by their names.
constexpr auto kModelFileEndings = std::to_array<std::string_view>(
    {".safetensors", ".bin", ".pt", ".pth", ".gguf", ".index.json", ".model", ".jinja", ".py"});

void add_folder(const std::string& flag, const fs::path& folder, std::vector<FlagPath>& inputs) {
  // These count even if they are absent: a result of such a name would be read as the model's.
  const auto add = [&](std::string_view name) { inputs.push_back({flag, folder / name}); };
  std::ranges::for_each(checkpoint::kTokenizerFileNames, add);
  std::ranges::for_each(checkpoint::kQuantizerConfigNames, add);
  for (const std::string_view name :
       {checkpoint::kConfigName, checkpoint::kGenerationConfigName, checkpoint::kMetaConfigName,
        checkpoint::kModulesName, checkpoint::kSentenceConfigName,
        checkpoint::kSentenceBertConfigName})
    add(name);
  add("adapter_config.json");

  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    if (std::ranges::any_of(kModelFileEndings, [&](auto end) { return name.ends_with(end); }))
      add(name);
  }
  // Meta keeps one tokenizer above the folders of all sizes.
  if (fs::exists(folder / checkpoint::kMetaConfigName, unreadable)) add("../tokenizer.model");
}

/// `name` is a folder, a file or a hub name. A file stands for the model's files beside it too.
void add_model(const std::string& flag, const std::string& name, checkpoint::HubOptions hub,
               std::vector<FlagPath>& inputs) {
  if (name.empty()) return;
  hub.offline = true;
  fs::path path = name;
  std::error_code ignored;
  try {
    if (!fs::exists(path, ignored))
      path = checkpoint::locate(name, checkpoint::Need::Tokenizer, hub);
  } catch (const Error&) {
    return;  // A built-in shape has no files, nor has a model that is still to be downloaded.
  }
  if (fs::is_directory(path, ignored)) return add_folder(flag, path, inputs);
  inputs.push_back({flag, path});
  if (path.extension() != ".gguf") return add_folder(flag, path.parent_path() / ".", inputs);
  for (const std::string& part : checkpoint::gguf_parts(path)) inputs.push_back({flag, part});
}

}  // namespace

std::vector<FlagPath> engine_inputs(const EngineOptions& options) {
  std::vector<FlagPath> inputs = {{"--quantization-param-path", options.quantization_param_path}};
  add_model("--model", options.model, {options.revision}, inputs);
  add_model("--tokenizer", options.tokenizer, {}, inputs);
  add_model("--lora", options.lora, {.is_adapter = true}, inputs);
  add_model("--speculative-model", options.speculative_model, {}, inputs);
  return inputs;
}

std::vector<FlagPath> plan_inputs(const std::string& recipe, const std::vector<std::string>& models,
                                  const std::vector<std::string>& devices,
                                  const ModelOptions& options) {
  std::vector<FlagPath> inputs;
  if (!recipe.empty()) {
    const plan::RecipeInputs named = plan::inputs_of_llama_factory(recipe);
    inputs = {{"chaski plan train", recipe}, {recipe, named.deepspeed_file}};
    add_model(recipe, named.model, {options.revision}, inputs);
  }
  for (const std::string& model : models) add_model("--model", model, {options.revision}, inputs);
  for (const std::string& device : devices) inputs.push_back({"--device", device});
  return inputs;
}

}  // namespace chaski::cli
