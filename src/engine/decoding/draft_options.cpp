#include "engine/decoding/draft_options.h"

#include <utility>

#include "base/error.h"

namespace chaski::engine {
namespace {

constexpr int kDefaultDraftTokens = 8;
// A head is trained to guess one token, and its later guesses are seldom right.
constexpr int kDefaultHeadTokens = 4;

}  // namespace

DraftSource draft_source_of(const model::ModelSpec& spec, const EngineOptions& options,
                            bool is_gpu) {
  const std::string& name = options.speculative_model;
  if (name == "ngram" || name == "[ngram]") return DraftSource::Ngram;
  if (name == "mtp" && !spec.draft_layer)
    fail(
        "--speculative-model mtp needs a checkpoint with a draft head that chaski runs, and this "
        "has none");
  if (name == "mtp" || (name.empty() && spec.draft_layer)) return DraftSource::Head;
  if (name.empty() && !is_gpu) return DraftSource::Ngram;
  if (!name.empty() && name != "none") return DraftSource::Model;
  if (options.num_speculative_tokens) fail("--num-speculative-tokens needs --speculative-model");
  return DraftSource::None;
}

int max_draft_tokens(const model::ModelSpec& spec, const EngineOptions& options, bool is_gpu) {
  const DraftSource source = draft_source_of(spec, options, is_gpu);
  if (source == DraftSource::None) return 0;
  return options.num_speculative_tokens.value_or(source == DraftSource::Head ? kDefaultHeadTokens
                                                                             : kDefaultDraftTokens);
}

model::Model for_drafts(model::Model model, const EngineOptions& options) {
  if (draft_source_of(model.spec, options) == DraftSource::Head) return model;
  return without_draft_head(std::move(model));
}

}  // namespace chaski::engine
