#include "model/lora/stored_adapter.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/locate.h"
#include "model/config/architecture.h"
#include "model/config/gguf_form.h"
#include "model/loading/stored_rows.h"

namespace chaski::model {
namespace {

quant::Weights matrix_of(const checkpoint::Tensors& tensors, const std::string& name,
                         const std::filesystem::path& source) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) fail("{} lacks the tensor {:.200}", source.string(), name);
  const checkpoint::Tensor& tensor = found->second;
  const quant::Format* format = quant::find_format(tensor.type);
  if (format == nullptr || tensor.shape.size() != 2 || std::ranges::min(tensor.shape) < 1 ||
      std::ranges::max(tensor.shape) > 1 << 24)
    fail("{}: the tensor {:.200} should be a matrix of floats", source.string(), name);
  return stored_rows(tensor, *format);
}

}  // namespace

StoredAdapter::Update& StoredAdapter::add_update(const std::string& module,
                                                 const checkpoint::Tensors& tensors,
                                                 const std::string& a, const std::string& b) {
  Update update{matrix_of(tensors, a, path), matrix_of(tensors, b, path), 1};
  if (update.a->rows() != update.b->columns() || update.a->rows() > kMaxLoraRank)
    fail("{}: {:.200} has the ranks {} and {}, which should be equal and at most {}", path.string(),
         module, update.a->rows(), update.b->columns(), kMaxLoraRank);
  files = {tensors.at(a).file};
  return updates[module] = std::move(update);
}

StoredAdapter open_stored_adapter(const std::string& name, bool offline) {
  const std::filesystem::path path =
      checkpoint::locate(name, checkpoint::Need::Weights, {.offline = offline, .is_adapter = true});
  std::error_code ignored;
  StoredAdapter stored = std::filesystem::is_regular_file(path, ignored) ? read_gguf_adapter(path)
                                                                         : read_peft_folder(path);
  if (stored.updates.empty()) fail("{} holds no tensors for a language model", path.string());
  return stored;
}

TensorNames names_in(const StoredAdapter& stored, const ModelSpec& spec) {
  const Architecture& architecture = architecture_of(spec);
  if (stored.gguf_architecture.empty()) {
    TensorNames names = architecture.names(spec);
    names.find_root(stored.updates);
    return names;
  }
  GgufForm form = architecture.gguf;
  if (form.name != stored.gguf_architecture)
    fail("the adapter {} is for another model: its architecture is {:.60}, not {}",
         stored.path.string(), stored.gguf_architecture, form.name);
  if (!form.is_supported)
    fail("{}: GGUF adapters of {} are not supported", stored.path.string(), form.name);
  return gguf_names(spec, form);
}

}  // namespace chaski::model
