#include "checkpoint/chat.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "text/text_file.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;

void read_config(const fs::path& path, chat::ChatTemplate& chat) {
  const Json config = read_json(path);
  const Fields fields(config, path.string());
  for (const char* key : {"unk_token", "pad_token"}) {
    if (!fields.has(key)) continue;
    chat.special_tokens[key] = config.at(key).is_object()
                                   ? fields.child(key)->require<std::string>("content")
                                   : fields.require<std::string>(key);
  }
  if (!fields.has("chat_template")) return;
  if (!config.at("chat_template").is_array()) {
    chat.source = fields.require<std::string>("chat_template");
    return;
  }
  for (const Json& item : config.at("chat_template")) {
    const Fields named(item, path.string());
    const auto name = named.require<std::string>("name");
    if (name == "default") chat.source = named.require<std::string>("template");
    if (name == "tool_use") chat.tool_source = named.require<std::string>("template");
  }
}

void read_folder(const fs::path& folder, chat::ChatTemplate& chat) {
  if (fs::exists(folder / "tokenizer_config.json"))
    read_config(folder / "tokenizer_config.json", chat);
  for (const auto& [name, source] :
       {std::pair("chat_template.jinja", &chat.source),
        {"additional_chat_templates/tool_use.jinja", &chat.tool_source}}) {
    if (fs::exists(folder / name)) *source = text::read_text_file(folder / name);
  }
  // Some multimodal models keep their template only with their processor.
  if (chat.source.empty() && fs::exists(folder / "chat_template.json"))
    read_config(folder / "chat_template.json", chat);
}

void read_gguf(const Fields& fields, const tokenizer::Tokenizer& tokenizer,
               chat::ChatTemplate& chat) {
  chat.source = fields.get<std::string>("tokenizer.chat_template", "");
  chat.tool_source = fields.get<std::string>("tokenizer.chat_template.tool_use", "");
  for (const auto& [name, key] : {std::pair("unk_token", "tokenizer.ggml.unknown_token_id"),
                                  {"pad_token", "tokenizer.ggml.padding_token_id"}}) {
    if (const auto token = fields.get<std::int64_t>(key, -1);
        token >= 0 && token < tokenizer.size())
      chat.special_tokens[name] = tokenizer.spelling(static_cast<TokenId>(token));
  }
}

}  // namespace

chat::ChatTemplate find_chat_template(const fs::path& path, const tokenizer::Tokenizer& tokenizer,
                                      std::string_view architecture) {
  chat::ChatTemplate chat{.name = "the model's chat template"};
  if (tokenizer.bos()) chat.special_tokens["bos_token"] = tokenizer.spelling(*tokenizer.bos());
  if (tokenizer.eos()) chat.special_tokens["eos_token"] = tokenizer.spelling(*tokenizer.eos());
  if (path.extension() == ".json" || path.extension() == ".model") {
    read_folder(path.parent_path(), chat);
  } else if (!path.empty()) {
    const Checkpoint checkpoint = open(path, Need::Tokenizer);
    if (checkpoint.convention == Convention::Gguf) {
      read_gguf(checkpoint.fields(), tokenizer, chat);
    } else {
      read_folder(checkpoint.path, chat);
    }
  }
  if (chat.source.empty()) {
    const std::string_view format = chat::likely_chat_format(tokenizer, architecture);
    chat.name = fmt::format("the built-in {} format", format);
    chat.source = *chat::built_in_chat_format(format);
    chat.is_built_in = true;
  }
  return chat;
}

}  // namespace chaski::checkpoint
