#include "engine/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/units.h"

namespace chaski::engine {

using backend::Step;

namespace {

// Logit biases and penalties are written out for each sequence, so this bounds a step's memory.
constexpr std::size_t kMaxStepAdjustments = 1 << 20;

}  // namespace

Scheduler::Scheduler(const SchedulerLimits& limits, SequenceRules rules, AdapterSlots adapters,
                     Drafter* drafter)
    : limits_(limits),
      rules_(std::move(rules)),
      pool_(limits.blocks),
      adapters_(std::move(adapters)),
      drafter_(drafter) {
  ensure(divide_up(rules_.max_size, limits.block_size) <= limits.blocks, "any one sequence fits");
}

void Scheduler::add(RequestId id, PreparedRequest request) {
  const auto shared = std::make_shared<const PreparedRequest>(std::move(request));
  // Before every job of a later priority that has not started yet.
  auto place = waiting_.end();
  while (place != waiting_.begin() && !place[-1]->was_preempted &&
         place[-1]->sequence.request().priority > shared->priority)
    --place;
  has_priorities_ = !waiting_.empty() && (has_priorities_ || place != waiting_.end());
  const SamplingParams& sampling = shared->sampling();
  const std::shared_ptr<Share> share = shares_.of(shared->sender);
  std::vector<StatePointer> jobs(sampling.beam_width > 1 ? 1 : sampling.n);
  for (int choice = 0; choice < std::ssize(jobs); ++choice) {
    jobs[choice] = std::make_shared<SequenceState>(
        SequenceState{id, choice, Sequence(shared, choice, rules_), share, totals_.steps});
  }
  waiting_.insert(place, jobs.begin(), jobs.end());
  if (sampling.beam_width > 1) searches_.emplace(id, Search{{sampling, rules_}, jobs});
}

void Scheduler::cancel(RequestId id) {
  end_jobs(id, FinishReason::Cancelled, "");
}

void Scheduler::fail_all(const std::string& error) {
  end_jobs(std::nullopt, FinishReason::Error, error);
  in_flight_.clear();
}

void Scheduler::end_jobs(std::optional<RequestId> id, FinishReason reason,
                         const std::string& error) {
  const auto end_job = [&](const StatePointer& job) {
    if (id && job->request != *id) return;
    Completion last{.error = error};
    job->sequence.finish(reason, last);
    release(*job);
    if (!job->sequence.is_beam()) report(*job, std::move(last));
  };
  std::ranges::for_each(running_, end_job);
  std::ranges::for_each(waiting_, end_job);
  if (id && searches_.contains(*id)) end_search(*id, reason, error);
  while (!id && !searches_.empty()) end_search(searches_.begin()->first, reason, error);
  drop_finished();
}

const Step* Scheduler::schedule() {
  ensure(in_flight_.size() < 2, "a carried token comes from the step just before");
  Batch batch;
  Step& step = batch.step;
  shares_.begin_step();
  for (const StatePointer& job : running_) job->share->add_running(1);
  if (is_full_ && shares_.has_several()) share_slots(step);

  const std::uint64_t preemptions_before = totals_.preemptions;
  std::vector<StatePointer> decodes, prefills;
  for (StatePointer& job : grow_running(step))
    (job->gap() > 1 ? prefills : decodes).push_back(std::move(job));
  if (wants_drafts()) make_drafts();
  const int kept_for_prefill = prefills.empty() ? 0 : std::max(1, limits_.step_rows / 4);
  add_decodes(std::move(decodes), limits_.step_rows - kept_for_prefill, batch);
  // After a preemption there is no room to spare, and a newcomer would only be the next to go.
  is_full_ = totals_.preemptions > preemptions_before || !has_free_slot() || !has_room(step) ||
             step.rows() >= limits_.step_rows - kept_for_prefill;
  if (!prefills.empty()) add_prefills(std::move(prefills), batch);

  while (totals_.preemptions == preemptions_before && has_room(step) && has_free_slot()) {
    const Candidate next = next_waiting();
    if (!next.job) break;
    if (!admit(next, step)) {
      is_full_ = true;
      break;
    }
    add_turn(next.job, limits_.step_rows, batch);
  }
  shares_.end_step();

  if (!batch.turns.empty()) return &in_flight_.emplace_back(std::move(batch)).step;
  if (!in_flight_.empty() || running_.empty() || !next_waiting().job) return nullptr;
  // What is left running is paused, or is beams that wait for one that cannot start beside them.
  preempt(victim([](const SequenceState& /*job*/) { return true; }));
  return schedule();
}

std::vector<Scheduler::StatePointer> Scheduler::grow_running(Step& step) {
  std::vector<StatePointer> ready;
  for (const StatePointer& job : running_) {
    if (can_advance(*job) && !job->is_paused()) ready.push_back(job);
  }
  // A running job always has a block, and a preempted one has none.
  const auto was_preempted = [](const StatePointer& job) { return job->blocks.empty(); };
  for (const StatePointer& job : ready) {
    while (!was_preempted(job) && missing_blocks(*job) > pool_.available())
      preempt(victim([](const SequenceState& /*other*/) { return true; }));
    if (!was_preempted(job)) take_blocks(*job, job->size(), step);
  }
  std::erase_if(ready, was_preempted);
  return ready;
}

void Scheduler::commit(backend::StepResult result) {
  const Batch& batch = in_flight_.front();
  ensure(result.size() == batch.step.outputs.size(), "each output has a result");
  bool any_finished = false;
  for (std::span rest(result); const ScheduledChunk& turn : batch.turns) {
    if (!turn.job->sequence.is_finished() && (turn.outputs > 0 || turn.ends)) {
      const Stopwatch watch;
      commit(turn, rest.first(turn.outputs));
      shares_.count_commit_time(*turn.job->share, watch.seconds());
    }
    rest = rest.subspan(turn.outputs);
    any_finished |= turn.job->sequence.is_finished();
  }
  ++totals_.steps;
  totals_.last_step_tokens = batch.step.rows();
  in_flight_.pop_front();
  if (any_finished) drop_finished();
}

void Scheduler::commit(const ScheduledChunk& turn, std::span<backend::OutputResult> results) {
  SequenceState& job = *turn.job;
  Completion added = job.sequence.accept(results, turn.samples, turn.draft);
  if (turn.ends && !added.finish_reason) job.sequence.finish(FinishReason::Length, added);
  if (turn.samples) --job.unseen;
  if (!turn.draft.empty()) {
    const auto accepted = static_cast<int>(std::ranges::mismatch(turn.draft, added.token_ids).in1 -
                                           turn.draft.begin());
    job.draft_record.count(static_cast<int>(turn.draft.size()), accepted);
    job.scheduled = std::min(job.scheduled, job.size() - 1);
    ++totals_.drafts;
    totals_.draft_tokens += turn.draft.size();
    totals_.accepted_draft_tokens += accepted;
  }
  publish_blocks(job);
  if (added.finish_reason) release(job);
  if (!job.sequence.is_beam()) return report(job, std::move(added));

  if (added.finish_reason) return end_search(job.request, FinishReason::Error, added.error);
  if (!added.prompt_scores.empty()) report(job, std::move(added));
  if (turn.samples) hand_to_search(turn.job, std::move(results.back()));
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
  stats.used_blocks = pool_.used();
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

bool Scheduler::can_advance(const SequenceState& job) {
  if (job.unseen == 0) return job.scheduled < job.size();
  return job.scheduled < job.size() && job.size() < job.sequence.max_size() &&
         !job.sequence.needs_last_token();
}

/// Beams share even the block that is being filled, until each writes to it.
bool Scheduler::must_copy_block(const SequenceState& job) const {
  return job.scheduled % limits_.block_size != 0 &&
         pool_.is_shared(job.blocks[job.scheduled / limits_.block_size]);
}

int Scheduler::missing_blocks(const SequenceState& job) const {
  return divide_up(job.size(), limits_.block_size) - static_cast<int>(job.blocks.size()) +
         (must_copy_block(job) ? 1 : 0);
}

std::span<const TokenId> Scheduler::block_tokens(const SequenceState& job, int index) const {
  return job.sequence.tokens().subspan(index * limits_.block_size, limits_.block_size);
}

/// A job starts only when all its known tokens have room, so a long prompt is never half done and
/// then thrown away for lack of it.
bool Scheduler::admit(const Candidate& candidate, Step& step, int max_gap) {
  SequenceState& job = *candidate.job;
  if (job.unseen > 0) return false;
  // The last token is always computed: the cache holds no logits.
  const int reusable =
      limits_.prefix_caching ? std::min(job.size() - 1, job.sequence.first_unscored()) : 0;
  std::vector<int> hits;
  const PreparedRequest& request = job.sequence.request();
  const std::uint64_t weights = request.adapter ? request.adapter->identity : 0;
  BlockPool::Prefix prefix =
      BlockPool::root(request.cache_salt,
                      random_bits(request.sender.cache_scope, random_bits(cache_resets_, weights)));
  int needed = missing_blocks(job);
  for (int index = 0; index < reusable / limits_.block_size; ++index) {
    const auto cached = pool_.find(prefix, block_tokens(job, index));
    if (!cached) break;
    hits.push_back(cached->block);
    prefix = cached->prefix;
    if (pool_.is_held(cached->block)) --needed;
  }
  if (needed > pool_.available() || job.size() - std::ssize(hits) * limits_.block_size > max_gap)
    return false;
  if (request.adapter) job.adapter = adapters_.lease(*request.adapter);
  if (request.adapter && !job.adapter) return false;

  for (const int block : hits) pool_.hold(block);
  job.prefix = prefix;
  job.published_blocks = static_cast<int>(hits.size());
  job.scheduled = job.published_blocks * limits_.block_size;
  job.blocks = std::move(hits);
  if (!std::exchange(job.was_admitted, true)) {
    totals_.prefix_queried_tokens += limits_.prefix_caching ? job.size() : 0;
    totals_.prefix_hit_tokens += job.scheduled;
    report(job, {.cached_tokens = job.scheduled, .queue_seconds = job.since_submitted.seconds()});
  }
  take_blocks(job, job.size(), step);
  job.since_admitted = since_prefill_ = {};
  job.share->add_running(1);
  if (candidate.overtaken) ++candidate.overtaken->times_overtaken;
  running_.push_back(candidate.job);
  waiting_.erase(std::ranges::find(waiting_, candidate.job));
  return true;
}

void Scheduler::preempt(const StatePointer& job) {
  release(*job);
  job->was_preempted = true;
  job->share->add_running(-1);
  if (!job->awaits_search) waiting_.push_front(job);
  std::erase(running_, job);
  ++totals_.preemptions;
}

void Scheduler::make_drafts() {
  const auto sequences = static_cast<int>(running_.size());
  std::vector<SequenceState*> jobs;
  std::vector<Drafter::DraftRequest> draft_requests;
  for (const StatePointer& job : running_) {
    const Sequence& sequence = job->sequence;
    job->draft.clear();
    if (job->unseen > 0 || job->scheduled + 1 != job->size() || sequence.reply_size() == 0 ||
        sequence.is_beam() || job->is_paused() || shares_.is_throttled(*job->share))
      continue;
    const int room = std::min({limits_.draft_tokens, limits_.step_rows / sequences - 1,
                               sequence.max_size() - job->size() - 1});
    const int length = job->draft_record.length_for(std::max(room, 0), sequences, drafter_->cost());
    if (length == 0) continue;
    jobs.push_back(job.get());
    draft_requests.push_back(
        {sequence.tokens(), sequence.request().sampling(), length, sequence.request().seed});
  }
  for (std::size_t index = 0; std::vector<TokenId> & draft : drafter_->guess(draft_requests)) {
    SequenceState& job = *jobs[index++];
    job.draft = std::move(draft);
    const Stopwatch watch;
    job.sequence.trim(job.draft);
    shares_.count_commit_time(*job.share, watch.seconds());
  }
}

void Scheduler::take_blocks(SequenceState& job, int size, Step& step) {
  if (must_copy_block(job)) {
    int& block = job.blocks[job.scheduled / limits_.block_size];
    step.copies.push_back({block, pool_.allocate()});
    pool_.release(std::exchange(block, step.copies.back().to));
  }
  while (std::ssize(job.blocks) * limits_.block_size < size) job.blocks.push_back(pool_.allocate());
}

void Scheduler::add_turn(const StatePointer& job, int max_rows, Batch& batch) {
  Step& step = batch.step;
  const int rows = std::min({job->gap(), max_rows, limits_.step_rows - step.rows()});
  if (job->gap() > 1) {
    job->prefill_seconds = job->since_admitted.seconds();
    since_prefill_ = {};
  }
  // A draft takes only the rows and blocks that are free.
  std::vector<TokenId> draft = std::exchange(job->draft, {});
  const std::int64_t free_slots =
      (std::ssize(job->blocks) + pool_.available()) * limits_.block_size - job->size();
  draft.resize(std::min<std::int64_t>(
      {std::ssize(draft), free_slots, limits_.step_rows - step.rows() - rows}));
  const auto drafted = static_cast<int>(draft.size());
  take_blocks(*job, job->size() + drafted, step);

  step.chunks.push_back({step.rows(), rows + drafted, job->scheduled,
                         static_cast<int>(step.blocks.size()),
                         job->adapter ? *job->adapter : Step::kNoAdapter});
  step.blocks.insert(step.blocks.end(), job->blocks.begin(), job->blocks.end());
  const std::span known = job->sequence.tokens();
  for (int row = 0; row < rows; ++row, ++job->scheduled) {
    step.tokens.push_back(job->scheduled < std::ssize(known) ? known[job->scheduled]
                                                             : Step::carried(job->last_output));
  }
  const bool caught_up = job->scheduled == job->size();
  step.tokens.insert(step.tokens.end(), draft.begin(), draft.end());
  job->scheduled += drafted;

  const bool samples = caught_up && job->size() < job->sequence.max_size();
  const int first_output = static_cast<int>(step.outputs.size());
  const Stopwatch watch;
  job->sequence.add_outputs(samples, draft, step);
  shares_.count_mask_time(*job->share, watch.seconds());
  const int outputs = static_cast<int>(step.outputs.size()) - first_output;
  if (samples) {
    ++job->unseen;
    job->last_output = first_output + outputs - 1;
  }
  batch.turns.push_back({job, outputs, samples, caught_up && !samples, std::move(draft)});
  // A layer writes all its keys before it reads any, so even this step's other rows can use them.
  publish_blocks(*job);
}

void Scheduler::publish_blocks(SequenceState& job) {
  if (!limits_.prefix_caching) return;
  const int settled = std::min(job.scheduled, static_cast<int>(job.sequence.tokens().size()));
  for (int& index = job.published_blocks; index < settled / limits_.block_size; ++index) {
    job.prefix = pool_.publish(job.blocks[index], job.prefix, block_tokens(job, index));
  }
}

void Scheduler::release(SequenceState& job) {
  // The tail goes first, because it is of no use without the head.
  for (; !job.blocks.empty(); job.blocks.pop_back()) pool_.release(job.blocks.back());
  job.scheduled = 0;
  job.published_blocks = 0;
  job.adapter.reset();
  job.draft.clear();
}

void Scheduler::report(const SequenceState& job, Completion added) {
  events_.push_back({job.request, job.choice, std::move(added)});
}

void Scheduler::drop_finished() {
  const auto is_finished = [](const StatePointer& job) { return job->sequence.is_finished(); };
  std::erase_if(running_, is_finished);
  std::erase_if(waiting_, is_finished);
}

}  // namespace chaski::engine
