#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/layout.h"
#include "tokenizer/formats/gguf_markers.h"
#include "tokenizer/formats/gguf_overrides.h"

namespace chaski::checkpoint {
namespace {

// Ids out of range, such as -1, stand for "none".
void add(std::vector<TokenId>& tokens, std::int64_t id) {
  if (id < 0 || !std::in_range<TokenId>(id) || std::ranges::count(tokens, id) > 0) return;
  tokens.push_back(static_cast<TokenId>(id));
}

void add_from_config(std::vector<TokenId>& tokens, const Fields& config) {
  for (const int id : config.get<std::vector<int>>("eos_token_id", {})) add(tokens, id);
}

void add_from_gguf(std::vector<TokenId>& tokens, const Fields& metadata) {
  // The last three end a filled-in middle.
  for (const char* name : {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"})
    add(tokens, metadata.get<std::int64_t>(fmt::format("tokenizer.ggml.{}_token_id", name), -1));
  for (const int id : metadata.get<std::vector<int>>(tokenizer::kGgufEndTokensKey, {}))
    add(tokens, id);
  for (const TokenId id : tokenizer::find_end_markers(metadata)) add(tokens, id);
}

}  // namespace

std::vector<TokenId> Checkpoint::end_tokens() const {
  std::vector<TokenId> tokens;
  if (convention == Convention::Gguf) {
    add_from_gguf(tokens, fields());
  } else {
    add_from_config(tokens, fields());
    add_from_config(tokens, text_fields());
    add_from_config(tokens, Fields(*generation_config, (path / kGenerationConfigName).string()));
  }
  return tokens;
}

}  // namespace chaski::checkpoint
