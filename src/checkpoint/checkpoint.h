#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/system/mapped_file.h"
#include "chaski/token.h"

namespace chaski::checkpoint {

/// A tensor in place in its file. Its bytes may be unaligned.
struct Tensor {
  std::string type;                 ///< as safetensors or GGUF spells it: "BF16", "Q4_K", "I32"
  std::vector<std::int64_t> shape;  ///< outermost first, whatever the container's order
  /// Inside the file, from its first element to its last. Empty for a type of unknown size.
  std::span<const std::byte> bytes;
  std::shared_ptr<const MappedFile> file;
  std::vector<std::int64_t> strides;  ///< in elements; empty if the rows simply follow each other
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

/// Whose config keys and tensor names a checkpoint uses.
enum class Convention { HuggingFace, Gguf, Meta };

enum class Need { Tokenizer, Config, Weights };

struct Checkpoint {
  Convention convention = Convention::HuggingFace;
  std::filesystem::path path;         ///< the folder, or the first GGUF file
  std::filesystem::path config_path;  ///< where `config` came from
  /// config.json, params.json, or the GGUF metadata as one flat object.
  std::shared_ptr<const Json> config;
  /// generation_config.json, or an empty object.
  std::shared_ptr<const Json> generation_config;
  /// A quantiser's own file of settings, or null.
  std::shared_ptr<const Json> quantizer_config;
  std::filesystem::path quantizer_config_path;

  std::string container;  ///< of the tensors, as `--load-format` names it
  Tensors tensors;
  /// Meta cuts each matrix among several files. `tensors` has the first piece, and these the rest.
  std::vector<Tensors> later_ranks;

  Fields fields() const { return {*config, config_path.string()}; }

  /// The `text_config` of a multimodal model, or else all of the config.
  Fields text_fields() const { return fields().child("text_config").value_or(fields()); }

  /// Every token that the configs or the metadata say ends a reply.
  std::vector<TokenId> end_tokens() const;
};

/// Opens a folder, a GGUF file, or a config or weights file, which stands for its folder.
/// Tensors are listed only for Need::Weights.
Checkpoint open(const std::filesystem::path& path, Need need);

}  // namespace chaski::checkpoint
