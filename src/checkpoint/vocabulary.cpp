#include "checkpoint/vocabulary.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/container.h"
#include "checkpoint/layout.h"
#include "text/readers.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;

bool is_tokenizer_file(const fs::path& path) {
  const bool is_json = path.extension() == ".json" && path.filename() != kConfigName;
  return (is_json || path.extension() == ".model") && fs::is_regular_file(path);
}

/// tokenizer.json wins over tokenizer.model, as in transformers.
std::optional<fs::path> tokenizer_file_in(const fs::path& folder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model"}) {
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

text::Tokenizer load_with_side_files(const fs::path& file) {
  const fs::path folder = file.parent_path();
  const std::string config_path = folder / "tokenizer_config.json";
  const std::string special_path = folder / "special_tokens_map.json";
  const std::string added_path = folder / "added_tokens.json";
  const Json config = read_if_present(config_path);

  const bool sentencepiece = file.extension() == ".model";
  text::Tokenizer::Definition definition =
      sentencepiece
          ? text::read_sentencepiece_model(text_of(map_checkpoint_file(file)->bytes()),
                                           Fields(config, config_path).get("legacy", true), file)
          : text::read_tokenizer_json(read_mapped_json(file), file);
  // The older files count only where the config does not list the added tokens itself.
  if (!Fields(config, config_path).has("added_tokens_decoder")) {
    text::apply_added_tokens(Fields(read_if_present(added_path), added_path), definition);
    text::apply_tokenizer_config(read_if_present(special_path), special_path, false, definition);
  }
  text::apply_tokenizer_config(config, config_path, sentencepiece, definition);
  return text::Tokenizer(std::move(definition));
}

}  // namespace

std::optional<text::Tokenizer> find_tokenizer(const fs::path& path) {
  if (is_tokenizer_file(path)) return load_with_side_files(path);
  return find_tokenizer(open(path, Need::Tokenizer));
}

std::optional<text::Tokenizer> find_tokenizer(const Checkpoint& checkpoint) {
  if (checkpoint.convention == Convention::Gguf) {
    if (!text::has_gguf_vocabulary(checkpoint.fields())) return std::nullopt;
    return text::Tokenizer(text::read_gguf_vocabulary(*checkpoint.config, checkpoint.path));
  }
  const std::optional<fs::path> file = tokenizer_file_in(checkpoint.path);
  if (!file) return std::nullopt;
  return load_with_side_files(*file);
}

text::Tokenizer load_tokenizer(const fs::path& path) {
  std::optional<text::Tokenizer> tokenizer = find_tokenizer(path);
  if (!tokenizer) {
    fail("{} has no tokenizer: it needs tokenizer.json, tokenizer.model or a GGUF vocabulary",
         path.string());
  }
  return std::move(*tokenizer);
}

}  // namespace chaski::checkpoint
