#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/pooling/spec.h"
#include "model/pooling/text_format.h"

namespace chaski::model {

/// What sentence-transformers' files say of a model. Without them it has the defaults.
struct SentenceFiles {
  bool is_cross_encoder = false;
  std::optional<PoolingSpec::Mode> mode;  ///< set if there is a pooling module
  std::vector<DenseSpec> dense;
  bool normalizes = false;
  std::vector<int> label_tokens;  ///< for "yes" and any "no", if a language head gives the score
  std::optional<std::string> score_activation;  ///< the name of a class of PyTorch's
  std::optional<int> max_length;
  PoolingTextFormat text;
};

/// Refuses modules and settings that chaski would not follow. `hidden` is the model's.
SentenceFiles read_sentence_files(const std::filesystem::path& folder, int hidden);

/// Nothing for the identity. `name` is such as "torch.nn.modules.activation.Tanh".
std::optional<ops::Activation> activation_named(const std::string& name, const std::string& source);

}  // namespace chaski::model
