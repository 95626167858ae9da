#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/kinds.h"

namespace chaski::model {

enum class Task { Generate, Embed, Score };

/// As `--task` spells it.
constexpr const char* name_of(Task task) {
  return task == Task::Generate ? "generate" : task == Task::Embed ? "embed" : "score";
}

/// A linear layer after the pooling.
struct DenseSpec {
  /// Whose weights it has. The first three are modules of the checkpoint; see TensorNames.
  enum class Source { Pooler, Classifier, LanguageHead, Folder };

  int inputs, outputs;
  bool bias;
  std::optional<ops::Activation> activation;
  Source source;
  std::string folder;  ///< of a module of sentence-transformers
  /// Empty, or the stored rows for "yes" and for any "no". Its one output is their difference.
  std::vector<int> label_rows;
  bool normalizes_input = false;
};

/// The head that turns a whole text into one vector or one score, in place of the language head.
struct PoolingSpec {
  enum class Mode { Mean, First, Last };

  Task task;
  Mode mode;
  std::vector<DenseSpec> dense;
  /// Unless a request says otherwise, a vector is scaled to length 1, or a score goes through a
  /// sigmoid.
  bool uses_activation = false;
  std::optional<int> trained_length;  ///< in tokens, if the checkpoint states one

  int outputs(int hidden) const { return dense.empty() ? hidden : dense.back().outputs; }
};

}  // namespace chaski::model
