#include "base/error.h"
#include "base/json.h"
#include "checkpoint/gguf/reader.h"
#include "model/lora/stored_adapter.h"

namespace chaski::model {

StoredAdapter read_gguf_adapter(const std::filesystem::path& path) {
  constexpr std::string_view kEndOfA = ".weight.lora_a", kEndOfB = ".weight.lora_b";
  const auto [json, tensors] = checkpoint::read_gguf(path, checkpoint::Need::Weights);
  const Fields metadata(*json, path.string());
  if (metadata.get<std::string>("general.type", "model") != "adapter" ||
      metadata.get<std::string>("adapter.type", "") != "lora")
    fail("{} is not a LoRA adapter, by its \"general.type\" and \"adapter.type\"", path.string());
  // An activated LoRA applies only after some tokens of the prompt.
  if (constexpr const char* kKey = "adapter.alora.invocation_tokens"; metadata.has(kKey))
    fail("{}: \"{}\" is not supported", path.string(), kKey);
  const double alpha = metadata.get("adapter.lora.alpha", 0.0);

  StoredAdapter stored{.path = path,
                       .base = metadata.get<std::string>("general.base_model.0.name", ""),
                       .gguf_architecture = metadata.require<std::string>("general.architecture")};
  if (stored.gguf_architecture.empty())
    fail("{}: \"general.architecture\" is empty", path.string());
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with("blk.") || !(name.ends_with(kEndOfA) || name.ends_with(kEndOfB)))
      fail(
          "{}: the tensor {:.200} is not supported; an adapter may change only the layers' "
          "projections",
          path.string(), name);
    const std::string module = name.substr(0, name.size() - kEndOfA.size());
    StoredAdapter::Update& update = stored.add_update(
        module, tensors, module + std::string(kEndOfA), module + std::string(kEndOfB));
    // Without an alpha, llama.cpp leaves the update as it is.
    if (alpha != 0) update.scale = static_cast<float>(alpha / update.a->rows());
  }
  return stored;
}

}  // namespace chaski::model
