#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/corpus.h"
#include "model/model.h"

namespace chaski::eval {

/// Each field is the command-line flag of that name.
struct TextOptions {
  std::string file;
  std::optional<int> chunks;
  bool second_half = false;
  std::string chat_template;

  bool operator==(const TextOptions&) const = default;
};

/// A run of tokens that a model reads from its start.
struct Window {
  std::vector<TokenId> tokens;
  std::vector<bool> is_scored;  ///< for each token; never the first
};

/// A text in windows that do not overlap. Refuses a text with nothing to score.
std::vector<Window> cut_windows(const std::string& text, const tokenizer::Tokenizer& tokenizer,
                                int size, const TextOptions& options);

/// Conversations through the model's template, with only the assistant's answers scored. Refuses
/// records with no answer in their first `size` tokens.
std::vector<Window> answer_windows(const std::vector<chat::ChatRecord>& records,
                                   const model::Model& model, int size, const TextOptions& options);

}  // namespace chaski::eval
