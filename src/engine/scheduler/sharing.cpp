#include <algorithm>
#include <utility>

#include "engine/scheduler/scheduler.h"

// The scheduler's choices between sequences: which starts, which is preempted, and which gets rows.
// With one sender, they come down to priority and then age.
namespace chaski::engine {
namespace {

// The oldest waiting sequence starts after this many later ones of an earlier priority.
constexpr int kMaxOvertakes = 8;
// A time slice is this many times as long as the prefill that a preemption may have to repeat.
constexpr double kSlicesPerPrefill = 8;

}  // namespace

Scheduler::Candidate Scheduler::next_waiting() const {
  const StatePointer *first = nullptr, *oldest = nullptr;
  for (const StatePointer& state : waiting_) {
    if (state->is_paused()) continue;
    if (!shares_.has_several() && !has_priorities_) return {state};
    if (first == nullptr || state->share->running() < (*first)->share->running()) {
      first = oldest = &state;
    } else if (state->share->running() == (*first)->share->running() && !state->was_admitted &&
               state->request < (*oldest)->request) {
      oldest = &state;
    }
  }
  if (first == nullptr) return {};
  // Requests that came together keep the order of their priorities.
  if ((*oldest)->arrival_step == (*first)->arrival_step) return {*first};
  if ((*oldest)->times_overtaken >= kMaxOvertakes) return {*oldest};
  return {*first, *oldest};
}

Scheduler::StatePointer Scheduler::shortest_waiting(std::span<const StatePointer> prefills) const {
  const auto order = [](const StatePointer& state) {
    return std::pair(state->share->running(), state->size());
  };
  StatePointer best;
  for (const StatePointer& state : waiting_) {
    const auto is_own = [&](const StatePointer& other) { return other->share == state->share; };
    if (state->is_paused() || std::ranges::any_of(prefills, is_own)) continue;
    if (!best || order(state) < order(best)) best = state;
  }
  return best;
}

/// A paused sequence goes first, and then the newest sequence of the largest share.
Scheduler::StatePointer Scheduler::victim(
    const std::function<bool(const SequenceState&)>& may_go) const {
  const auto order = [](const StatePointer& state) {
    return std::pair(state->is_paused(), state->share->running());
  };
  StatePointer worst;
  for (const StatePointer& state : running_) {
    if (may_go(*state) && (!worst || order(state) >= order(worst))) worst = state;
  }
  return worst;
}

/// Starts one waiting sequence in the place of sequences that are paused, that have more than their
/// share, or whose time slice is over.
void Scheduler::share_slots(backend::Step& step) {
  const Candidate next = next_waiting();
  if (!next.state || next.state->unseen > 0) return;
  const Share& own = *next.state->share;
  // The other replies to a prompt start once it is cached, so that it is computed once.
  if (std::ranges::any_of(running_, [&](const StatePointer& state) {
        return state->share.get() == &own && state->gap() > 1;
      }))
    return;

  const auto is_unfair = [&](const SequenceState& state) {
    return state.is_paused() || state.share->exceeds(own);
  };
  // A slice lasts until a token is written, or two sequences could interrupt each other for ever.
  const auto is_slice_over = [&](const StatePointer& state) {
    return own.running().second == 0 && !state->sequence.is_beam() &&
           state->sequence.reply_size() > state->reply_when_admitted &&
           since_prefill_.seconds() >=
               std::max(limits_.time_slice_seconds, kSlicesPerPrefill * state->prefill_seconds);
  };
  bool has_slot = has_free_slot() && std::ssize(running_) < limits_.step_rows;
  while (true) {
    const StatePointer unfair = victim(is_unfair);
    const auto sliced = std::ranges::find_if(running_, is_slice_over);
    if (!unfair && sliced == running_.end()) return;
    // One beam less would stall its whole search, so a newcomer runs beside it.
    has_slot |= unfair && unfair->sequence.is_beam();
    if (has_slot && admit(next, step)) return;

    const StatePointer state = unfair ? unfair : *sliced;
    preempt(state);
    if (!unfair) {
      state->was_preempted = false;
      waiting_.pop_front();
      waiting_.push_back(state);
    }
    has_slot = true;
    if (admit(next, step)) return;
  }
}

void Scheduler::add_decodes(std::vector<StatePointer> states, int rows, Batch& batch) {
  if (shares_.has_several()) {
    std::ranges::stable_sort(
        states, {}, [](const StatePointer& state) { return Shares::order_of(*state->share); });
  }
  for (const StatePointer& state : states) {
    if (batch.step.rows() >= rows || !has_room(batch.step)) return;
    const bool is_served = state->sequence.request().sender.connection != 0;
    if (is_served && !batch.chunks.empty() && shares_.is_throttled(*state->share)) continue;
    add_chunk(state, 1, batch);
  }
}

/// The oldest prompt goes first. While it is long, other connections' shorter prompts get a quarter
/// of the rows.
void Scheduler::add_prefills(std::vector<StatePointer> states, Batch& batch) {
  backend::Step& step = batch.step;
  if (shares_.has_several() && states.front()->gap() > 2 * limits_.step_rows) {
    const auto gap_of = [](const StatePointer& state) { return state->gap(); };
    const int shortest = gap_of(std::ranges::min(states, {}, gap_of));
    if (const StatePointer newcomer = is_full_ ? nullptr : shortest_waiting(states);
        newcomer && admit({newcomer}, step, shortest / 2))
      states.push_back(newcomer);

    std::ranges::stable_sort(states.begin() + 1, states.end(), {}, gap_of);
    const int end = step.rows() + (limits_.step_rows - step.rows()) / 4;
    while (states.size() > 1 && step.rows() < end) {
      add_chunk(states[1], end - step.rows(), batch);
      states.erase(states.begin() + 1);
    }
  }
  for (const StatePointer& state : states) {
    if (step.rows() < limits_.step_rows) add_chunk(state, limits_.step_rows, batch);
  }
}

}  // namespace chaski::engine
