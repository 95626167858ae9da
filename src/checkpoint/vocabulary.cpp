#include "checkpoint/vocabulary.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "base/system/files.h"
#include "checkpoint/container.h"
#include "checkpoint/layout.h"
#include "text/text_file.h"
#include "tokenizer/formats/readers.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;

bool is_tokenizer_file(const fs::path& path) {
  const bool is_json = path.extension() == ".json" && path.filename() != kConfigName &&
                       path.filename() != kMetaConfigName;
  return (is_json || path.extension() == ".model") && fs::is_regular_file(path);
}

/// tokenizer.json wins over tokenizer.model, as in transformers.
std::optional<fs::path> tokenizer_file_in(const fs::path& folder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  return std::nullopt;
}

Json read_mapped_json(const fs::path& path) {
  return parse_json(text_of(map_checkpoint_file(path)->bytes()), path.string());
}

Json read_if_present(const fs::path& path) {
  return fs::exists(path) ? read_mapped_json(path) : Json::object();
}

/// The tokenizer's class or else the model's type, in lower case.
std::string family_of(const Fields& config, const Fields& model) {
  return to_lower(config.get("tokenizer_class", model.get<std::string>("model_type", "")));
}

/// The version in the names of hub repositories that `value` holds.
std::optional<int> chatglm_version_named(const Json& value) {
  const std::string names = to_lower(value.dump());
  const auto has = [&](std::string_view name) { return names.find(name) != std::string::npos; };
  const bool is_second = has("chatglm2") || has("codegeex2");
  if (is_second == has("chatglm3")) return std::nullopt;
  return is_second ? 2 : 3;
}

/// 2 or 3. The two have the same tokenizer.model, so it is none if no other file tells.
std::optional<int> find_chatglm_version(const fs::path& folder) {
  // Only version 3 has tokens for the roles.
  const auto has_roles = [](std::string_view text) {
    return text.find("<|user|>") != std::string_view::npos ||
           text.find("<|assistant|>") != std::string_view::npos;
  };
  if (const fs::path code = folder / "tokenization_chatglm.py"; fs::is_regular_file(code)) {
    const std::string source = read_file(code);
    if (source.find("[gMASK]") != std::string::npos) return has_roles(source) ? 3 : 2;
  }
  const Json config = read_if_present(folder / "tokenizer_config.json");
  if (has_roles(config.dump())) return 3;
  // `auto_map` keeps the repository of the code. The recorded paths are only where a copy was.
  const Json model = read_if_present(folder / kConfigName);
  for (const auto& [file, key] : {std::pair(&model, "auto_map"),
                                  {&config, "auto_map"},
                                  {&model, "_name_or_path"},
                                  {&config, "name_or_path"}}) {
    if (!file->contains(key)) continue;
    if (const std::optional<int> version = chatglm_version_named(file->at(key))) return version;
  }
  return std::nullopt;
}

void add_chatglm_tokens(const fs::path& folder, tokenizer::Tokenizer::Definition& definition) {
  const std::optional<int> version = find_chatglm_version(folder);
  if (!version) {
    fail(
        "nothing in {} tells ChatGLM2's tokenizer from ChatGLM3's; add the model's "
        "tokenization_chatglm.py, or give --tokenizer THUDM/chatglm2-6b or THUDM/chatglm3-6b",
        folder.string());
  }
  tokenizer::add_unlisted_tokens(fmt::format("chatglm{}", *version), definition);
}

tokenizer::Tokenizer::Definition read_definition(const fs::path& file, const Fields& config,
                                                 const std::string& family) {
  if (file.filename() == "vocab.json") {
    return tokenizer::read_vocabulary_and_merges(
        Fields(read_mapped_json(file), file),
        text::read_text_file(file.parent_path() / "merges.txt"), family);
  }
  if (file.filename() == "vocab.txt")
    return tokenizer::read_word_list(text::read_text_file(file), config, file);
  if (file.extension() != ".model")
    return tokenizer::read_tokenizer_json(read_mapped_json(file), file);

  const auto mapped = map_checkpoint_file(file);
  const bool is_tiktoken = tokenizer::is_tiktoken(text_of(mapped->bytes()));
  tokenizer::Tokenizer::Definition definition =
      is_tiktoken ? tokenizer::read_tiktoken(text::read_text_file(file), file)
                  : tokenizer::read_sentencepiece_model(text_of(mapped->bytes()),
                                                        config.get("legacy", true), file);
  if (is_tiktoken && !config.has("added_tokens_decoder"))
    tokenizer::add_unlisted_tokens("llama3", definition);
  if (!is_tiktoken && family.starts_with("chatglm"))
    add_chatglm_tokens(file.parent_path(), definition);
  return definition;
}

tokenizer::Tokenizer load_with_side_files(const fs::path& file) {
  const fs::path folder = file.parent_path();
  const std::string config_path = folder / "tokenizer_config.json";
  const std::string special_path = folder / "special_tokens_map.json";
  const std::string added_path = folder / "added_tokens.json";
  const Json config = read_if_present(config_path);

  const Fields fields(config, config_path);
  const std::string family =
      family_of(fields, Fields(read_if_present(folder / kConfigName), folder / kConfigName));
  tokenizer::Tokenizer::Definition definition = read_definition(file, fields, family);
  // The older files count only where the config does not list the added tokens itself.
  if (!fields.has("added_tokens_decoder")) {
    tokenizer::apply_added_tokens(Fields(read_if_present(added_path), added_path), definition);
    tokenizer::apply_tokenizer_config(read_if_present(special_path), special_path, false,
                                      definition);
  }
  tokenizer::apply_tokenizer_config(config, config_path,
                                    file.extension() == ".model" || file.filename() == "vocab.json",
                                    definition);
  tokenizer::apply_family_rules(family, definition);
  return tokenizer::Tokenizer(std::move(definition));
}

}  // namespace

std::optional<tokenizer::Tokenizer> find_tokenizer(const fs::path& path) {
  if (is_tokenizer_file(path)) return load_with_side_files(path);
  return find_tokenizer(open(path, Need::Tokenizer));
}

std::optional<tokenizer::Tokenizer> find_tokenizer(const Checkpoint& checkpoint) {
  if (checkpoint.convention == Convention::Gguf) {
    if (!tokenizer::has_gguf_vocabulary(checkpoint.fields())) return std::nullopt;
    return tokenizer::Tokenizer(
        tokenizer::read_gguf_vocabulary(*checkpoint.config, checkpoint.path));
  }
  std::optional<fs::path> file = tokenizer_file_in(checkpoint.path);
  // Meta's downloads of Llama 1 and 2 keep one tokenizer beside the folders of all sizes.
  if (!file && checkpoint.convention == Convention::Meta)
    file = tokenizer_file_in(checkpoint.path / "..");
  if (!file) return std::nullopt;
  return load_with_side_files(*file);
}

tokenizer::Tokenizer load_tokenizer(const fs::path& path) {
  std::optional<tokenizer::Tokenizer> tokenizer = find_tokenizer(path);
  if (!tokenizer) {
    fail(
        "{} has no tokenizer: it needs tokenizer.json, tokenizer.model, vocab.json, vocab.txt or a "
        "GGUF vocabulary",
        path.string());
  }
  return std::move(*tokenizer);
}

}  // namespace chaski::checkpoint
