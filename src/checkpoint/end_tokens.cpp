#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/checkpoint.h"
#include "checkpoint/layout.h"

namespace chaski::checkpoint {
namespace {

constexpr int kControlToken = 3;

// GGUF has no generation_config.json, and converters often record only one of a model's end tokens.
constexpr auto kEndMarkers = std::to_array<std::string_view>(
    {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>",
     "<end_of_turn>", "<EOT>", "▁<EOT>", "<｜end▁of▁sentence｜>"});

// Ids out of range, such as -1, stand for "none".
void add(std::vector<TokenId>& tokens, std::int64_t id) {
  if (id < 0 || !std::in_range<TokenId>(id) || std::ranges::count(tokens, id) > 0) return;
  tokens.push_back(static_cast<TokenId>(id));
}

void add_from_config(std::vector<TokenId>& tokens, const Fields& config) {
  for (const int id : config.get<std::vector<int>>("eos_token_id", {})) add(tokens, id);
}

void add_from_gguf(std::vector<TokenId>& tokens, const Fields& metadata) {
  for (const char* key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                          "tokenizer.ggml.eom_token_id"}) {
    add(tokens, metadata.get<std::int64_t>(key, -1));
  }
  const auto spellings = metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens", {});
  const auto types = metadata.get<std::vector<int>>("tokenizer.ggml.token_type", {});
  for (std::int64_t id = 0; id < std::min(std::ssize(spellings), std::ssize(types)); ++id) {
    if (types[id] == kControlToken && std::ranges::count(kEndMarkers, spellings[id]) > 0) {
      add(tokens, id);
    }
  }
}

}  // namespace

std::vector<TokenId> Checkpoint::end_tokens() const {
  std::vector<TokenId> tokens;
  if (convention == Convention::Gguf) {
    add_from_gguf(tokens, fields());
  } else {
    add_from_config(tokens, fields());
    add_from_config(tokens, Fields(*generation_config, (path / kGenerationConfigName).string()));
  }
  return tokens;
}

}  // namespace chaski::checkpoint
