#include <algorithm>
#include <utility>

#include "engine/scheduler/scheduler.h"

// The scheduler's choices between jobs: which starts, which is preempted, and which gets rows. With
// one sender, they come down to priority and then age.
namespace chaski::engine {
namespace {

// The oldest waiting job starts after this many later ones of an earlier priority.
constexpr int kMaxOvertakes = 8;
// A time slice is this many times as long as the prefill that a preemption may have to repeat.
constexpr double kSlicesPerPrefill = 8;

}  // namespace

Scheduler::Candidate Scheduler::next_waiting() const {
  const StatePointer *first = nullptr, *oldest = nullptr;
  for (const StatePointer& job : waiting_) {
    if (job->is_paused()) continue;
    if (!shares_.has_several() && !has_priorities_) return {job};
    if (first == nullptr || job->share->running() < (*first)->share->running()) {
      first = oldest = &job;
    } else if (job->share->running() == (*first)->share->running() && !job->was_admitted &&
               job->request < (*oldest)->request) {
      oldest = &job;
    }
  }
  if (first == nullptr) return {};
  // Requests that came together keep the order of their priorities.
  if ((*oldest)->arrival_step == (*first)->arrival_step) return {*first};
  if ((*oldest)->times_overtaken >= kMaxOvertakes) return {*oldest};
  return {*first, *oldest};
}

Scheduler::StatePointer Scheduler::shortest_waiting(std::span<const StatePointer> prefills) const {
  const auto order = [](const StatePointer& job) {
    return std::pair(job->share->running(), job->size());
  };
  StatePointer best;
  for (const StatePointer& job : waiting_) {
    const auto is_own = [&](const StatePointer& other) { return other->share == job->share; };
    if (job->is_paused() || std::ranges::any_of(prefills, is_own)) continue;
    if (!best || order(job) < order(best)) best = job;
  }
  return best;
}

/// A paused job goes first, and then the newest job of the largest share.
Scheduler::StatePointer Scheduler::victim(
    const std::function<bool(const SequenceState&)>& may_go) const {
  const auto order = [](const StatePointer& job) {
    return std::pair(job->is_paused(), job->share->running());
  };
  StatePointer worst;
  for (const StatePointer& job : running_) {
    if (may_go(*job) && (!worst || order(job) >= order(worst))) worst = job;
  }
  return worst;
}

/// Starts one waiting job in the place of jobs that are paused, that have more than their share, or
/// whose time slice is over.
void Scheduler::share_slots(backend::Step& step) {
  const Candidate next = next_waiting();
  if (!next.job || next.job->unseen > 0) return;
  const Share& own = *next.job->share;
  // The other replies to a prompt start once it is cached, so that it is computed once.
  if (std::ranges::any_of(running_, [&](const StatePointer& job) {
        return job->share.get() == &own && job->gap() > 1;
      }))
    return;

  const auto is_unfair = [&](const SequenceState& job) {
    return job.is_paused() || job.share->exceeds(own);
  };
  const auto is_slice_over = [&](const StatePointer& job) {
    return own.running().second == 0 && !job->sequence.is_beam() &&
           job->sequence.reply_size() > 0 &&
           since_prefill_.seconds() >=
               std::max(limits_.time_slice_seconds, kSlicesPerPrefill * job->prefill_seconds);
  };
  bool has_slot = has_free_slot() && std::ssize(running_) < limits_.step_rows;
  while (true) {
    const StatePointer unfair = victim(is_unfair);
    const auto sliced = std::ranges::find_if(running_, is_slice_over);
    if (!unfair && sliced == running_.end()) return;
    // One beam less would stall its whole search, so a newcomer runs beside it.
    has_slot |= unfair && unfair->sequence.is_beam();
    if (has_slot && admit(next, step)) return;

    const StatePointer job = unfair ? unfair : *sliced;
    preempt(job);
    if (!unfair) {
      job->was_preempted = false;
      waiting_.pop_front();
      waiting_.push_back(job);
    }
    has_slot = true;
    if (admit(next, step)) return;
  }
}

void Scheduler::add_decodes(std::vector<StatePointer> jobs, int rows, Batch& batch) {
  if (shares_.has_several()) {
    std::ranges::stable_sort(jobs, {},
                             [](const StatePointer& job) { return Shares::order_of(*job->share); });
  }
  for (const StatePointer& job : jobs) {
    if (batch.step.rows() >= rows || !has_room(batch.step)) return;
    const bool is_served = job->sequence.request().sender.connection != 0;
    if (is_served && !batch.turns.empty() && shares_.is_throttled(*job->share)) continue;
    add_turn(job, 1, batch);
  }
}

/// The oldest prompt goes first. While it is long, other connections' shorter prompts get a quarter
/// of the rows.
void Scheduler::add_prefills(std::vector<StatePointer> jobs, Batch& batch) {
  backend::Step& step = batch.step;
  if (shares_.has_several() && jobs.front()->gap() > 2 * limits_.step_rows) {
    const auto gap_of = [](const StatePointer& job) { return job->gap(); };
    const int shortest = gap_of(std::ranges::min(jobs, {}, gap_of));
    if (const StatePointer newcomer = is_full_ ? nullptr : shortest_waiting(jobs);
        newcomer && admit({newcomer}, step, shortest / 2))
      jobs.push_back(newcomer);

    std::ranges::stable_sort(jobs.begin() + 1, jobs.end(), {}, gap_of);
    const int end = step.rows() + (limits_.step_rows - step.rows()) / 4;
    while (jobs.size() > 1 && step.rows() < end) {
      add_turn(jobs[1], end - step.rows(), batch);
      jobs.erase(jobs.begin() + 1);
    }
  }
  for (const StatePointer& job : jobs) {
    if (step.rows() < limits_.step_rows) add_turn(job, limits_.step_rows, batch);
  }
}

}  // namespace chaski::engine
