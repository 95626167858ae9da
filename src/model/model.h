#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "base/system/mapped_file.h"
#include "chaski/options.h"
#include "chaski/request.h"
#include "model/lora/trained_with.h"
#include "model/pooling/text_format.h"
#include "model/spec.h"
#include "model/weights.h"
#include "tokenizer/tokenizer.h"

namespace chaski::checkpoint {
struct Checkpoint;
}

namespace chaski::grammar {
class Compiler;
}

namespace chaski::chat {
struct ChatTemplate;
}

namespace chaski::model {

struct Adapter;

/// A model that has been found and checked. Its weights are still in their files.
struct Model {
  ModelOptions options;        ///< which opened it, and with which other ranks do
  std::filesystem::path path;  ///< empty for a built-in shape
  ModelSpec spec;
  ModelWeights weights;
  FloatType dtype = FloatType::F16;  ///< F32 forbids rounding activations
  ops::CacheType cache_type = ops::CacheType::F16;
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer;  ///< null if the model has none
  std::filesystem::path tokenizer_path;
  std::vector<TokenId> end_tokens;
  SamplingParams default_sampling;              ///< the checkpoint's
  bool asks_for_sampling = false;               ///< transformers' `do_sample`
  std::shared_ptr<grammar::Compiler> grammars;  ///< for its tokenizer, shared by its engines
  std::optional<FloatType> card_dtype;          ///< what `--dtype auto` means on a card
  MappedFiles files;                            ///< which `weights` are read from
  TrainedWith trained_with;                     ///< of the adapter for requests that bring none
  PoolingTextFormat pooling_text;

  /// Refuses a model that cannot do it, and names the ways to ask for what it can. An embedding
  /// model can also score. The message calls it `name`, or else as `options` do.
  void require(Task task, std::string_view name = "") const;
  bool can(Task task) const {
    return spec.task() == task || (spec.task() == Task::Embed && task == Task::Score);
  }
  /// Refuses a model that has none.
  const tokenizer::Tokenizer& require_tokenizer() const;
  /// `choice` is `--chat-template`, or empty for the one that `adapter`, the default adapter or the
  /// model has.
  chat::ChatTemplate chat_template(const std::string& choice = "",
                                   const Adapter* adapter = nullptr) const;
};

/// Downloads the model if it must.
Model open_model(const ModelOptions& options);

/// The same, as `--lora` was trained: with its template and its end tokens, and rounded as it was
/// unless `--quantization` says otherwise.
Model open_adapted_model(const EngineOptions& options);

/// A model of the same sizes and formats, not to be run. It reads, and downloads, only the config.
Model open_shape(ModelOptions options);

/// The model with the types that a card runs it in. A `--dtype` that was given stays.
Model for_card(Model model);

/// The model as if its checkpoint had no draft head.
Model without_draft_head(Model model);

/// Its files alone, with `--hf-overrides` applied.
checkpoint::Checkpoint open_checkpoint(const ModelOptions& options);

/// Reads, and downloads, only the tokenizer's files.
tokenizer::Tokenizer open_tokenizer(const ModelOptions& options);

}  // namespace chaski::model
