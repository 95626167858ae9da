#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace chaski::engine {

using backend::Step;

namespace {

// Logit biases and penalties are written out for each sequence, so this bounds a step's memory.
constexpr std::size_t kMaxStepAdjustments = 1 << 20;

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits, SequenceRules rules, AdapterSlots adapters)
    : limits_(limits),
      rules_(std::move(rules)),
      cache_(limits.cache, limits.blocks, limits.block_size, limits.states, limits.snapshots),
      adapters_(std::move(adapters)) {
  ensure(limits.cache.blocks_for(rules_.max_size, limits.block_size) <= limits.blocks,
         "any one sequence fits");
}

void Scheduler::add(RequestId id, PreparedRequest request) {
  const auto shared = std::make_shared<const PreparedRequest>(std::move(request));
  // Before every sequence of a later priority that has not started yet.
  auto place = waiting_.end();
  while (place != waiting_.begin() && !place[-1]->was_preempted &&
         place[-1]->sequence.request().priority > shared->priority)
    --place;
  has_priorities_ = !waiting_.empty() && (has_priorities_ || place != waiting_.end());
  const SamplingParams& sampling = shared->sampling();
  const std::shared_ptr<Share> share = shares_.of(shared->sender);
  std::vector<StatePointer> states(sampling.beam_width > 1 ? 1 : sampling.n);
  for (int choice = 0; choice < std::ssize(states); ++choice) {
    states[choice] = std::make_shared<SequenceState>(
        SequenceState{id, choice, Sequence(shared, choice, rules_), share, totals_.steps});
  }
  waiting_.insert(place, states.begin(), states.end());
  if (sampling.beam_width > 1) searches_.emplace(id, Search{{sampling, rules_}, states});
}

void Scheduler::cancel(RequestId id) {
  end_sequences(id, FinishReason::Cancelled, "");
}

void Scheduler::fail_all(const std::string& error) {
  end_sequences(std::nullopt, FinishReason::Error, error);
  in_flight_.clear();
}

void Scheduler::end_sequences(std::optional<RequestId> id, FinishReason reason,
                              const std::string& error) {
  const auto end_sequence = [&](const StatePointer& state) {
    if (id && state->request != *id) return;
    Completion last{.error = error};
    state->sequence.finish(reason, last);
    release(*state);
    if (!state->sequence.is_beam()) report(*state, std::move(last));
  };
  std::ranges::for_each(running_, end_sequence);
  std::ranges::for_each(waiting_, end_sequence);
  if (id && searches_.contains(*id)) end_search(*id, reason, error);
  while (!id && !searches_.empty()) end_search(searches_.begin()->first, reason, error);
  drop_finished();
}

const Step* Scheduler::schedule() {
  ensure(in_flight_.size() < 2, "a carried token comes from the step just before");
  Batch batch;
  Step& step = batch.step;
  step.cache_groups = cache_.groups();
  shares_.begin_step();
  for (const StatePointer& state : running_) state->share->add_running(1);
  if (is_full_ && shares_.has_several()) share_slots(step);

  const std::uint64_t preemptions_before = totals_.preemptions;
  std::vector<StatePointer> decodes, prefills;
  for (StatePointer& state : grow_running(step))
    (state->gap() > 1 ? prefills : decodes).push_back(std::move(state));
  const int kept_for_prefill = prefills.empty() ? 0 : std::max(1, limits_.step_rows / 4);
  add_decodes(std::move(decodes), limits_.step_rows - kept_for_prefill, batch);
  // After a preemption there is no room to spare, and a newcomer would only be the next to go.
  is_full_ = totals_.preemptions > preemptions_before || !has_free_slot() || !has_room(step) ||
             step.rows() >= limits_.step_rows - kept_for_prefill;
  if (!prefills.empty()) add_prefills(std::move(prefills), batch);

  while (totals_.preemptions == preemptions_before && has_room(step) && has_free_slot()) {
    const Candidate next = next_waiting();
    if (!next.state) break;
    const int max_gap = limits_.whole_prompts ? limits_.step_rows - step.rows() : rules_.max_size;
    if (!admit(next, step, max_gap)) {
      is_full_ = true;
      break;
    }
    add_chunk(next.state, limits_.step_rows, batch);
  }
  shares_.end_step();

  if (!batch.chunks.empty()) return &in_flight_.emplace_back(std::move(batch)).step;
  if (!in_flight_.empty() || running_.empty() || !next_waiting().state) return nullptr;
  // What is left running is paused, or is beams that wait for one that cannot start beside them.
  preempt(victim([](const SequenceState& /*state*/) { return true; }));
  return schedule();
}

std::vector<Scheduler::StatePointer> Scheduler::grow_running(Step& step) {
  std::vector<StatePointer> ready;
  for (const StatePointer& state : running_) {
    if (!can_advance(*state)) continue;
    cache_.slide(state->blocks, state->scheduled);
    if (!state->is_paused()) ready.push_back(state);
  }
  // A running sequence always has a block, and a preempted one has none.
  const auto was_preempted = [](const StatePointer& state) { return state->blocks.empty(); };
  for (const StatePointer& state : ready) {
    while (!was_preempted(state) &&
           !cache_.can_extend(state->blocks, state->scheduled, state->size()))
      preempt(victim([](const SequenceState& /*other*/) { return true; }));
    if (!was_preempted(state))
      cache_.extend(state->blocks, state->scheduled, state->size(), step.copies);
  }
  std::erase_if(ready, was_preempted);
  return ready;
}

void Scheduler::commit(backend::StepResult result) {
  const Batch& batch = in_flight_.front();
  ensure(result.size() == batch.step.outputs.size(), "each output has a result");
  bool any_finished = false;
  for (std::span rest(result); const ScheduledChunk& chunk : batch.chunks) {
    if (!chunk.state->sequence.is_finished() && (chunk.outputs > 0 || chunk.ends)) {
      const Stopwatch watch;
      commit(chunk, rest.first(chunk.outputs));
      shares_.count_commit_time(*chunk.state->share, watch.seconds());
    }
    rest = rest.subspan(chunk.outputs);
    any_finished |= chunk.state->sequence.is_finished();
  }
  ++totals_.steps;
  totals_.last_step_tokens = batch.step.rows();
  in_flight_.pop_front();
  if (any_finished) drop_finished();
}

void Scheduler::commit(const ScheduledChunk& chunk, std::span<backend::OutputResult> results) {
  SequenceState& state = *chunk.state;
  Completion added = state.sequence.accept(results, chunk.samples, chunk.draft);
  if (chunk.ends && !added.finish_reason) state.sequence.finish(FinishReason::Length, added);
  if (chunk.samples) --state.unseen;
  if (!chunk.draft.empty()) {
    const auto accepted = static_cast<int>(std::ranges::mismatch(chunk.draft, added.token_ids).in1 -
                                           chunk.draft.begin());
    state.draft_record.count(static_cast<int>(chunk.draft.size()), accepted);
    state.scheduled = std::min(state.scheduled, state.size() - 1);
    ++totals_.drafts;
    totals_.draft_tokens += chunk.draft.size();
    totals_.accepted_draft_tokens += accepted;
  }
  publish_blocks(state);
  if (added.finish_reason) release(state);
  if (!state.sequence.is_beam()) return report(state, std::move(added));

  if (added.finish_reason) return end_search(state.request, FinishReason::Error, added.error);
  if (!added.prompt_scores.empty()) report(state, std::move(added));
  if (chunk.samples) hand_to_search(chunk.state, std::move(results.back()));
}

std::vector<Event> Scheduler::take_events() {
  return std::exchange(events_, {});
}

bool Scheduler::busy() const {
  return !searches_.empty() || !waiting_.empty() || !running_.empty() || !in_flight_.empty() ||
         !events_.empty();
}

EngineStats Scheduler::stats() const {
  EngineStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  stats.used_blocks = cache_.used_blocks();
  stats.used_states = cache_.used_states();
  stats.snapshots = cache_.snapshots();
  return stats;
}

bool Scheduler::SequenceState::is_paused() const {
  const auto& flag = sequence.request().is_paused;
  return flag && *flag;
}

bool Scheduler::has_room(const Step& step) const {
  return step.rows() < limits_.step_rows && step.adjustments.size() < kMaxStepAdjustments;
}

bool Scheduler::has_free_slot() const {
  std::int64_t taken = std::ssize(running_);
  // A search that is still on its prompt is about to fork.
  for (const auto& [id, search] : searches_) {
    const SequenceState& first = *search.beams.front();
    if (!first.blocks.empty() && first.sequence.reply_size() == 0)
      taken += first.sequence.request().sampling().beam_width - 1;
  }
  return taken < limits_.running;
}

bool Scheduler::can_advance(const SequenceState& state) {
  if (state.unseen == 0) return state.scheduled < state.size();
  return state.scheduled < state.size() && state.size() < state.sequence.max_size() &&
         !state.sequence.needs_last_token();
}

/// A sequence starts only when all its known tokens have room, so a long prompt is never half done
/// and then thrown away for lack of it.
bool Scheduler::admit(const Candidate& candidate, Step& step, int max_gap) {
  SequenceState& state = *candidate.state;
  if (state.unseen > 0) return false;
  // The last token is always computed: the cache holds no logits.
  const int reusable =
      limits_.prefix_caching ? std::min(state.size() - 1, state.sequence.first_unscored()) : 0;
  const PreparedRequest& request = state.sequence.request();
  const std::uint64_t weights = request.adapter ? request.adapter->identity : 0;
  const std::uint64_t scope =
      random_bits(request.sender.cache_scope, random_bits(cache_resets_, weights));
  const CacheManager::Match match = cache_.match(PrefixTree::root(request.cache_salt, scope),
                                                 state.sequence.tokens().first(reusable));
  if (!cache_.can_start(match, state.size()) || state.size() - cache_.tokens_of(match) > max_gap)
    return false;
  if (request.adapter) state.adapter = adapters_.lease(*request.adapter);
  if (request.adapter && !state.adapter) return false;

  state.scheduled = cache_.tokens_of(match);
  std::vector<SnapshotPlace> places;
  if (limits_.states > 0 && limits_.prefix_caching) {
    places = snapshot_places(request.prompt, {state.scheduled, match.branch * limits_.block_size},
                             rules_.end_tokens, limits_.block_size, limits_.snapshots);
  }
  state.blocks = cache_.start(match, state.sequence.prompt_size(), std::move(places));
  if (!std::exchange(state.was_admitted, true)) {
    totals_.prefix_queried_tokens += limits_.prefix_caching ? state.size() : 0;
    totals_.prefix_hit_tokens += state.scheduled;
    report(state,
           {.cached_tokens = state.scheduled, .queue_seconds = state.since_submitted.seconds()});
  }
  cache_.extend(state.blocks, state.scheduled, state.size(), step.copies);
  state.since_admitted = since_prefill_ = {};
  state.reply_when_admitted = state.sequence.reply_size();
  state.share->add_running(1);
  if (candidate.overtaken) ++candidate.overtaken->times_overtaken;
  running_.push_back(candidate.state);
  waiting_.erase(std::ranges::find(waiting_, candidate.state));
  return true;
}

void Scheduler::preempt(const StatePointer& state) {
  release(*state);
  state->was_preempted = true;
  state->share->add_running(-1);
  if (!state->awaits_search) waiting_.push_front(state);
  std::erase(running_, state);
  ++totals_.preemptions;
}

void Scheduler::add_chunk(const StatePointer& state, int max_rows, Batch& batch) {
  Step& step = batch.step;
  if (state->gap() > 1) {
    state->prefill_seconds = state->since_admitted.seconds();
    since_prefill_ = {};
  }
  // A draft, and a chunk that is long for a window, take only the rows and blocks that are free.
  std::vector<TokenId> draft = std::exchange(state->draft, {});
  const int known_rows = std::min(state->gap(), max_rows);
  const int wanted =
      std::min(known_rows + static_cast<int>(draft.size()), limits_.step_rows - step.rows());
  const int granted =
      cache_.extend_into_free(state->blocks, state->scheduled + wanted) - state->scheduled;
  const int rows = std::min(known_rows, granted), drafted = granted - rows;
  draft.resize(drafted);

  step.chunks.push_back({step.rows(), rows + drafted, state->scheduled,
                         static_cast<int>(step.blocks.size()),
                         state->adapter ? *state->adapter : Step::kNoAdapter});
  if (const std::optional<PoolingParams>& pooling = state->sequence.request().pooling)
    step.chunks.back().second_text = pooling->second_text;
  const std::vector<int>& table = state->blocks.blocks;
  step.blocks.insert(step.blocks.end(), table.begin(), table.end());
  const std::span known = state->sequence.tokens();
  for (int row = 0; row < rows; ++row, ++state->scheduled) {
    step.tokens.push_back(state->scheduled < std::ssize(known) ? known[state->scheduled]
                                                               : Step::carried(state->last_output));
  }
  const bool caught_up = state->scheduled == state->size();
  step.tokens.insert(step.tokens.end(), draft.begin(), draft.end());
  state->scheduled += drafted;

  const bool samples = caught_up && state->size() < state->sequence.max_size();
  const int first_output = static_cast<int>(step.outputs.size());
  const Stopwatch watch;
  state->sequence.add_outputs(samples, draft, step);
  shares_.count_mask_time(*state->share, watch.seconds());
  const int outputs = static_cast<int>(step.outputs.size()) - first_output;
  if (samples) {
    ++state->unseen;
    state->last_output = first_output + outputs - 1;
  }
  batch.chunks.push_back({state, outputs, samples, caught_up && !samples, std::move(draft)});
  // A layer writes all its keys before it reads any, so even this step's other rows can use them.
  publish_blocks(*state);
  cache_.advance_state(state->blocks, drafted, step);
}

void Scheduler::publish_blocks(SequenceState& state) {
  if (!limits_.prefix_caching) return;
  const std::span known = state.sequence.tokens();
  cache_.publish(state.blocks, known.first(std::min<std::size_t>(state.scheduled, known.size())));
}

void Scheduler::release(SequenceState& state) {
  cache_.release(state.blocks);
  state.scheduled = 0;
  state.adapter.reset();
  state.draft.clear();
}

void Scheduler::report(const SequenceState& state, Completion added) {
  events_.push_back({state.request, state.choice, std::move(added)});
}

void Scheduler::drop_finished() {
  const auto is_finished = [](const StatePointer& state) { return state->sequence.is_finished(); };
  std::erase_if(running_, is_finished);
  std::erase_if(waiting_, is_finished);
}

}  // namespace chaski::engine
