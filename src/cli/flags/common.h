#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chaski/options.h"
#include "chaski/request.h"
#include "chat/template.h"
#include "cli/command_line.h"
#include "cli/flags/llama_cpp.h"
#include "cli/flags/vllm.h"
#include "model/model.h"

// The flags that commands share.
namespace chaski::cli {

/// Where the model and its tokenizer are.
void declare_source(Flags& flags, ModelOptions& options);

void declare_download_folder(Flags& flags);

/// The source, and the form that the weights take.
void declare_model(Flags& flags, ModelOptions& options);

void declare_chat_template(Flags& flags, std::string& choice);
void declare_template_variables(Flags& flags, std::string& json);

struct ChatFlags {
  std::string system;
  std::string template_choice;
  std::string variables;  ///< JSON

  void declare(Flags& flags);
  /// The conversation of a request in OpenAI's form. It gets the system message and the variables
  /// that it lacks.
  chat::Conversation conversation(jinja::Dict request, const chat::ChatTemplate& format) const;
};

class EngineFlags {
 public:
  explicit EngineFlags(EngineOptions defaults = {}) : options_(std::move(defaults)) {}

  void declare(Flags& flags);
  /// Call it once, after parsing: it also acts on the flags that are not the engine's.
  EngineOptions settle() const;
  bool disables_request_log() const { return disables_request_log_; }

 private:
  EngineOptions options_;
  LlamaCppFlags llama_cpp_;
  VllmFlags vllm_;
  bool quiet_ = false, disables_request_log_ = false;
};

/// Flags that shape the choice of each token.
class SamplingFlags {
 public:
  void declare(Flags& flags);

  /// `defaults` with what the flags change. Refuses values that are out of range.
  SamplingParams over(SamplingParams defaults) const;
  /// The same over the model's own values. As in transformers, decoding is greedy unless the
  /// checkpoint or a flag asks for sampling.
  SamplingParams for_model(SamplingParams sampling, const model::Model& model,
                           std::optional<std::uint64_t> seed) const;

  bool asks_for_sampling() const { return temperature_ > 0 || top_k_ || top_p_ || min_p_; }

 private:
  std::optional<float> temperature_;
  std::optional<int> top_k_;
  std::optional<float> top_p_, min_p_;
  std::optional<float> repetition_penalty_, presence_penalty_, frequency_penalty_;
  std::vector<std::string> logit_bias_;
};

}  // namespace chaski::cli
