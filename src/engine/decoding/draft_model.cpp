#include "engine/decoding/draft_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "chaski/engine.h"
#include "engine/decoding/draft_options.h"
#include "model/footprint.h"

namespace chaski::engine {
namespace {

constexpr double kMemoryShare = 0.3;
constexpr int kDefaultContext = 8192;

model::Footprint cost_of(const model::Model& model) {
  return footprint_of(model.spec, model.weights, model.cache_type);
}

void check_vocabulary(const model::Model& draft, const model::Model& target) {
  const tokenizer::Tokenizer &ours = target.require_tokenizer(),
                             &theirs = draft.require_tokenizer();
  const auto refuse = [&](std::string_view difference) {
    fail("the draft model {} has another vocabulary: {}", draft.options.model, difference);
  };
  if (ours.size() != theirs.size())
    refuse(fmt::format("{} tokens, not {}", theirs.size(), ours.size()));
  for (TokenId token = 0; token < ours.size(); ++token) {
    if (ours.bytes_of(token) != theirs.bytes_of(token) &&
        !(ours.is_special(token) && theirs.is_special(token)))
      refuse(fmt::format(R"(its token {} is "{}", not "{}")", token, theirs.spelling(token),
                         ours.spelling(token)));
  }
}

/// An engine of its own, whose prefix cache follows the replies.
class DraftModel final : public Drafter {
 public:
  DraftModel(Engine engine, double cost) : engine_(std::move(engine)), cost_(cost) {}

  double cost() const override { return cost_; }

  std::vector<std::vector<TokenId>> guess(std::span<const DraftRequest> draft_requests) override {
    std::vector<Request> requests;
    std::vector<std::size_t> places;
    for (const auto& draft_request : draft_requests) {
      const auto& [tokens, sampling, most, seed, cached] = draft_request;
      if (std::ssize(tokens) >= engine_.info().max_model_len ||
          std::ranges::max(tokens) >= engine_.model().spec.vocabulary)
        continue;
      // With the same seed it draws the same numbers, and so more often the same tokens.
      requests.push_back({{tokens.begin(), tokens.end()},
                          {.max_tokens = most,
                           .temperature = sampling.temperature,
                           .top_k = sampling.top_k,
                           .top_p = sampling.top_p,
                           .min_p = sampling.min_p,
                           .seed = seed}});
      places.push_back(&draft_request - draft_requests.data());
    }
    std::vector<std::vector<TokenId>> drafts(draft_requests.size());
    for (std::size_t index = 0; auto& replies : engine_.generate(std::move(requests)))
      drafts[places[index++]] = std::move(replies[0].token_ids);
    return drafts;
  }

 private:
  Engine engine_;
  double cost_;
};

}  // namespace

Speculation open_draft_model(const model::Model& target, const EngineOptions& options,
                             const Neighbours& neighbours) {
  const std::string& name = options.speculative_model;
  if (draft_source_of(target.spec, options) != DraftSource::Model) return {};

  EngineOptions own{{.model = name,
                     .offline = options.offline,
                     .load_format = options.load_format == "dummy" ? "dummy" : "auto",
                     .dtype = options.dtype,
                     .generation_config = "vllm",
                     .task = "generate"},
                    options.device == "gcu" ? "auto" : options.device,
                    options.isa,
                    options.threads};
  const model::Model draft = without_draft_head(model::open_model(own));
  check_vocabulary(draft, target);
  own.speculative_model = "none";
  own.max_num_seqs = Drafter::kMaxSequences;
  own.block_size = options.block_size;
  own.max_model_len =
      std::min(options.max_model_len.value_or(kDefaultContext), draft.spec.default_context());
  own.gpu_memory_utilization = kMemoryShare * options.gpu_memory_utilization;
  own.enforce_eager = options.enforce_eager;
  own.tensor_parallel_size = options.tensor_parallel_size;
  own.data_parallel_size = options.data_parallel_size;
  own.data_parallel_rank = options.data_parallel_rank;
  try {
    const QuietThread quiet(true);
    Engine engine(draft, own, {.threads = neighbours.threads});
    const std::uint64_t cache_bytes = cost_of(draft).kv_bytes_per_token *
                                      engine.info().cache_blocks * own.block_size /
                                      own.tensor_parallel_size;
    const std::uint64_t state_bytes = engine.info().state_slots * engine.info().state_bytes;
    const double cost =
        step_bytes(draft.spec, cost_of(draft), 1) / step_bytes(target.spec, cost_of(target), 1);
    return {std::make_unique<DraftModel>(std::move(engine), cost), cache_bytes + state_bytes};
  } catch (const Error& error) {
    fail("the draft model, which may take {:.0f}% of the memory allowed: {}", 100 * kMemoryShare,
         error.what());
  }
}

}  // namespace chaski::engine
