#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Which files make up a model, judged by names alone so that folders and hub listings agree.
namespace chaski::checkpoint {

/// Paths relative to a folder or repository.
using FileNames = std::vector<std::string>;

constexpr std::string_view kConfigName = "config.json";
constexpr std::string_view kGenerationConfigName = "generation_config.json";
constexpr std::string_view kMetaConfigName = "params.json";
constexpr auto kQuantizerConfigNames = std::to_array<std::string_view>(
    {"quantize_config.json", "quant_config.json", "hf_quant_config.json"});
constexpr auto kTokenizerFileNames = std::to_array<std::string_view>(
    {"tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "vocab.txt",
     "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja",
     "chat_template.json", "additional_chat_templates/tool_use.jinja"});

/// What sentence-transformers keeps beside the weights.
constexpr std::string_view kModulesName = "modules.json";
constexpr std::string_view kSentenceConfigName = "config_sentence_transformers.json";
constexpr std::string_view kSentenceBertConfigName = "sentence_bert_config.json";

/// One of those three, or the config of a module, such as 1_Pooling/config.json.
bool is_sentence_config(std::string_view name);
/// The weights of each of sentence-transformers' modules that has any, such as a dense layer.
FileNames module_weights(const FileNames& names);

/// The folder's own entries, sorted.
FileNames list_folder(const std::filesystem::path& folder);

bool contains(const FileNames& names, std::string_view name);

/// Whether `name`, joined to a folder, names something inside it.
bool stays_inside(std::string_view name);

/// Whether a tensor or a module belongs to a multimodal model's vision tower or to its projector.
bool is_of_a_tower(std::string_view name);

bool is_index(std::string_view name);

/// Whether `torch.save` wrote the file, or the shards of the index.
bool is_pytorch(std::string_view name);

bool has_safetensors_or_pytorch(const FileNames& names);

/// Whether the model is to be read from GGUF: there is some, and no other weights.
bool holds_only_gguf(const FileNames& names);

bool has_meta_layout(const FileNames& names);

/// An index or a single file, or each rank's file in Meta's layout. Safetensors win over PyTorch.
/// `place` is named in errors.
FileNames choose_weights(const FileNames& names, std::string_view place);

/// The first or only file of each GGUF language model, sorted.
FileNames gguf_models(const FileNames& names);

/// A name such as "model-00002-of-00003.gguf".
struct PartName {
  std::string prefix;
  int count;
  std::string extension;

  static std::optional<PartName> parse(std::string_view name);

  /// The name of part `index`, counted from 0.
  std::string part(int index) const;
};

/// Every file of the GGUF model that `name` belongs to, in order.
FileNames gguf_parts(const std::string& name);

}  // namespace chaski::checkpoint
