#include <fmt/format.h>

#include "tokenizer/formats/readers.h"

namespace chaski::tokenizer {
namespace {

constexpr int kLlama3SpecialTokens = 256;
constexpr TokenId kBaichuanUser = 195;
constexpr TokenId kBaichuanAssistant = 196;

TokenId add_special(std::string spelling, Tokenizer::Definition& definition) {
  return definition.add_token({.content = std::move(spelling), .special = true});
}

void add_llama3_tokens(Tokenizer::Definition& definition) {
  const std::map<int, std::string> named = {
      {0, "begin_of_text"},   {1, "end_of_text"},   {4, "finetune_right_pad_id"},
      {6, "start_header_id"}, {7, "end_header_id"}, {8, "eom_id"},
      {9, "eot_id"},          {10, "python_tag"}};
  const TokenId first = definition.vocabulary.size();
  for (int index = 0, reserved = 0; index < kLlama3SpecialTokens; ++index) {
    add_special(named.contains(index) ? fmt::format("<|{}|>", named.at(index))
                                      : fmt::format("<|reserved_special_token_{}|>", reserved++),
                definition);
  }
  definition.bos = first;
  definition.eos = first + 1;
  definition.prefix = {first};
}

void use_glm_prefix(Tokenizer::Definition& definition) {
  const Vocabulary& vocabulary = definition.vocabulary;
  const auto mask = vocabulary.find("[gMASK]");
  const auto start = vocabulary.find("<sop>") ? vocabulary.find("<sop>") : vocabulary.find("sop");
  if (!mask || !start) return;
  definition.prefix = {*mask, *start};
  // These two are also parts of words, such as "philosopher" and "people".
  for (auto& [id, token] : definition.added) {
    if (token.content == "sop" || token.content == "eop") token.only_after = "[gMASK]";
  }
}

}  // namespace

void add_unlisted_tokens(std::string_view family, Tokenizer::Definition& definition) {
  if (family == "llama3") return add_llama3_tokens(definition);
  std::vector<std::string> spellings = {"[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"};
  if (family == "chatglm3")
    spellings.insert(spellings.end(),
                     {"<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"});
  for (const std::string& spelling : spellings)
    add_piece(spelling, 0, PieceKind::Control, definition);
}

void apply_family_rules(std::string_view family, Tokenizer::Definition& definition) {
  if (family.starts_with("chatglm") || family == "glm4") use_glm_prefix(definition);
  if (!family.starts_with("baichuan")) return;
  // Its code writes the roles as ids. A template needs their spellings to be found in text.
  for (const TokenId role : {kBaichuanUser, kBaichuanAssistant}) {
    if (definition.vocabulary.contains(role) &&
        definition.vocabulary[role].spelling.starts_with("<reserved_")) {
      add_special(definition.vocabulary[role].spelling, definition);
    }
  }
}

}  // namespace chaski::tokenizer
