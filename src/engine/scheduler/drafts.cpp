#include <algorithm>

#include "engine/scheduler/scheduler.h"

// The scheduler's side of speculative decoding: which sequences get a draft, and how long a one.
namespace chaski::engine {

void Scheduler::make_drafts(Drafter& drafter) {
  const auto sequences = static_cast<int>(running_.size());
  std::vector<SequenceState*> states;
  std::vector<Drafter::DraftRequest> draft_requests;
  for (const StatePointer& state : running_) {
    const Sequence& sequence = state->sequence;
    state->draft.clear();
    if (state->unseen > 0 || state->scheduled + 1 != state->size() || sequence.reply_size() == 0 ||
        sequence.is_beam() || state->is_paused() || shares_.is_throttled(*state->share))
      continue;
    const int room = std::min({limits_.draft_tokens, limits_.step_rows / sequences - 1,
                               sequence.max_size() - state->size() - 1});
    int length = state->draft_record.length_for(std::max(room, 0), sequences, drafter.cost());
    if (length > 0 && drafter.uses_cache()) {
      // A sequence that has not run since it resumed does not have its own state yet.
      if (state->blocks.state.source != state->blocks.state.slot) continue;
      length = cache_.extend_into_free(state->blocks, state->scheduled + length) - state->scheduled;
    }
    if (length <= 0) continue;
    states.push_back(state.get());
    draft_requests.push_back(
        {sequence.tokens(),
         sequence.request().sampling(),
         length,
         sequence.request().seed,
         {state->blocks.blocks, state->blocks.state.slot, sequence.random_key()}});
  }
  for (std::size_t index = 0; std::vector<TokenId> & draft : drafter.guess(draft_requests)) {
    SequenceState& state = *states[index++];
    state.draft = std::move(draft);
    const Stopwatch watch;
    state.sequence.trim(state.draft);
    shares_.count_commit_time(*state.share, watch.seconds());
  }
}

}  // namespace chaski::engine
