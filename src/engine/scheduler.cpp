#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace chaski::engine {

using backend::Step;

Scheduler::Scheduler(const SchedulerLimits& limits, SequenceRules rules)
    : limits_(limits), rules_(std::move(rules)), pool_(limits.blocks) {
  ensure(divide_up(rules_.max_size, limits.block_size) <= limits.blocks, "any one sequence fits");
}

void Scheduler::add(RequestId id, Request request) {
  const auto shared = std::make_shared<const Request>(std::move(request));
  // Before every job of a later priority that has not started yet.
  auto place = waiting_.end();
  while (place != waiting_.begin() && !place[-1]->was_admitted &&
         place[-1]->sequence.request().priority > shared->priority)
    --place;
  for (int choice = 0; choice < shared->sampling.n; ++choice) {
    place = waiting_.insert(
                place, std::make_shared<Job>(Job{id, choice, Sequence(shared, choice, rules_)})) +
            1;
  }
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
  const auto end_job = [&](const JobPointer& job) {
    if (id && job->request != *id) return;
    Completion last{.error = error};
    job->sequence.finish(reason, last);
    release_blocks(*job);
    report(*job, std::move(last));
  };
  std::ranges::for_each(running_, end_job);
  std::ranges::for_each(waiting_, end_job);
  drop_finished();
}

const Step* Scheduler::schedule() {
  ensure(in_flight_.size() < 2, "a carried token comes from the step just before");
  Batch batch;
  const auto has_room = [&] { return batch.step.rows() < limits_.step_rows; };
  const std::uint64_t preemptions_before = totals_.preemptions;

  for (std::size_t index = 0; index < running_.size() && has_room(); ++index) {
    const JobPointer job = running_[index];
    if (!can_advance(*job)) continue;
    const int missing = missing_blocks(*job);
    while (missing > pool_.available() && index < running_.size()) preempt_newest();
    if (index < running_.size()) add_turn(job, batch);
  }
  // After a preemption there is no room to spare, and a newcomer would only be the next to go.
  while (totals_.preemptions == preemptions_before && has_room() && !waiting_.empty() &&
         std::ssize(running_) < limits_.running && admit(*waiting_.front())) {
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
    add_turn(running_.back(), batch);
  }

  if (batch.turns.empty()) return nullptr;
  return &in_flight_.emplace_back(std::move(batch)).step;
}

void Scheduler::commit(backend::StepResult result) {
  ensure(result.size() == in_flight_.front().step.outputs.size(), "each output has a result");
  bool any_finished = false;
  std::span rest(result);
  for (const auto& [job, outputs, samples, ends] : in_flight_.front().turns) {
    const std::span own = rest.first(outputs);
    rest = rest.subspan(outputs);
    if (job->sequence.is_finished() || (outputs == 0 && !ends)) continue;

    Completion added = job->sequence.accept(own, samples);
    if (ends && !added.finish_reason) job->sequence.finish(FinishReason::Length, added);
    if (samples) --job->unseen;
    publish_blocks(*job);
    if (added.finish_reason) release_blocks(*job);
    any_finished |= added.finish_reason.has_value();
    report(*job, std::move(added));
  }
  ++totals_.steps;
  totals_.last_step_tokens = in_flight_.front().step.rows();
  in_flight_.pop_front();
  if (any_finished) drop_finished();
}

std::vector<Event> Scheduler::take_events() {
  return std::exchange(events_, {});
}

bool Scheduler::busy() const {
  return !waiting_.empty() || !running_.empty() || !in_flight_.empty() || !events_.empty();
}

EngineStats Scheduler::stats() const {
  EngineStats stats = totals_;
  stats.running = static_cast<int>(running_.size());
  stats.waiting = static_cast<int>(waiting_.size());
  stats.used_blocks = pool_.used();
  return stats;
}

bool Scheduler::can_advance(const Job& job) {
  if (job.unseen == 0) return job.scheduled < job.size();
  return job.size() < job.sequence.max_size() && !job.sequence.needs_last_token();
}

int Scheduler::missing_blocks(const Job& job) const {
  return divide_up(job.size(), limits_.block_size) - static_cast<int>(job.blocks.size());
}

std::span<const TokenId> Scheduler::block_tokens(const Job& job, int index) const {
  return job.sequence.tokens().subspan(index * limits_.block_size, limits_.block_size);
}

/// A job starts only when all its known tokens have room, so a long prompt is never half done and
/// then thrown away for lack of it.
bool Scheduler::admit(Job& job) {
  if (job.unseen > 0) return false;
  // The last token is always computed: the cache holds no logits.
  const int reusable =
      limits_.prefix_caching ? std::min(job.size() - 1, job.sequence.first_unscored()) : 0;
  std::vector<int> hits;
  BlockPool::Prefix prefix = BlockPool::root(job.sequence.request().cache_salt, cache_resets_);
  int needed = missing_blocks(job);
  for (int index = 0; index < reusable / limits_.block_size; ++index) {
    const auto cached = pool_.find(prefix, block_tokens(job, index));
    if (!cached) break;
    hits.push_back(cached->block);
    prefix = cached->prefix;
    if (pool_.is_held(cached->block)) --needed;
  }
  if (needed > pool_.available()) return false;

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
  return true;
}

void Scheduler::preempt_newest() {
  release_blocks(*running_.back());
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++totals_.preemptions;
}

void Scheduler::add_turn(const JobPointer& job, Batch& batch) {
  Step& step = batch.step;
  while (missing_blocks(*job) > 0) job->blocks.push_back(pool_.allocate());
  const int rows = std::min(job->size() - job->scheduled, limits_.step_rows - step.rows());
  step.chunks.push_back({step.rows(), rows, job->scheduled, static_cast<int>(step.blocks.size())});
  step.blocks.insert(step.blocks.end(), job->blocks.begin(), job->blocks.end());
  const std::span known = job->sequence.tokens();
  for (int row = 0; row < rows; ++row, ++job->scheduled) {
    step.tokens.push_back(job->scheduled < std::ssize(known) ? known[job->scheduled]
                                                             : Step::carried(job->last_output));
  }

  const bool caught_up = job->scheduled == job->size();
  const bool samples = caught_up && job->size() < job->sequence.max_size();
  const int first_output = static_cast<int>(step.outputs.size());
  job->sequence.add_outputs(samples, step);
  const int outputs = static_cast<int>(step.outputs.size()) - first_output;
  if (samples) {
    ++job->unseen;
    job->last_output = first_output + outputs - 1;
  }
  batch.turns.push_back({job, outputs, samples, caught_up && !samples});
  // A layer writes all its keys before it reads any, so even this step's other rows can use them.
  publish_blocks(*job);
}

void Scheduler::publish_blocks(Job& job) {
  if (!limits_.prefix_caching) return;
  const int settled = std::min(job.scheduled, static_cast<int>(job.sequence.tokens().size()));
  for (int& index = job.published_blocks; index < settled / limits_.block_size; ++index) {
    job.prefix = pool_.publish(job.blocks[index], job.prefix, block_tokens(job, index));
  }
}

void Scheduler::release_blocks(Job& job) {
  // The tail goes first, because it is of no use without the head.
  for (; !job.blocks.empty(); job.blocks.pop_back()) pool_.release(job.blocks.back());
  job.scheduled = 0;
  job.published_blocks = 0;
}

void Scheduler::report(const Job& job, Completion added) {
  events_.push_back({job.request, job.choice, std::move(added)});
}

void Scheduler::drop_finished() {
  const auto is_finished = [](const JobPointer& job) { return job->sequence.is_finished(); };
  std::erase_if(running_, is_finished);
  std::erase_if(waiting_, is_finished);
}

}  // namespace chaski::engine
