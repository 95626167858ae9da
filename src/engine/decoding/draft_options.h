#pragma once

#include "chaski/options.h"
#include "model/model.h"

// What `--speculative-model` and `--num-speculative-tokens` mean for a model.
namespace chaski::engine {

enum class DraftSource { None, Ngram, Head, Model };

/// With no flag, a model that has a draft head uses it, and any other drafts n-grams on the CPU,
/// where drafts change no bit. Refuses flags that cannot be followed.
DraftSource draft_source_of(const model::ModelSpec& spec, const EngineOptions& options,
                            bool is_gpu = false);

/// The most tokens in a draft, or 0.
int max_draft_tokens(const model::ModelSpec& spec, const EngineOptions& options, bool is_gpu);

/// Leaves out a draft head that will not be used.
model::Model for_drafts(model::Model model, const EngineOptions& options);

}  // namespace chaski::engine
