#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "base/stopwatch.h"
#include "chaski/engine.h"
#include "engine/cache/cache_manager.h"
#include "engine/decoding/beam_search.h"
#include "engine/decoding/drafter.h"
#include "engine/decoding/sequence.h"
#include "engine/scheduler/adapter_slots.h"
#include "engine/scheduler/shares.h"

namespace chaski::engine {

struct SchedulerLimits {
  int step_rows;
  int running;
  int block_size;
  int blocks;  ///< for each cache group
  bool prefix_caching;
  int draft_tokens = 0;
  /// When nothing has started for this long, a connection with no slot takes another's.
  double time_slice_seconds = 5;
  ops::CacheLayout cache;
  int states = 0;  ///< slots for sequences and snapshots, in a model with recurrent layers
  SnapshotSpacing snapshots;
  bool whole_prompts = false;  ///< a prompt waits for a step that has rows for all of it
};

/// Decides which tokens each step computes. A sequence has a count of tokens known and a count
/// scheduled, and a step spends its rows on the gaps, oldest sequence first. It knows no device.
/// In a server, slots, rows and time are shared between the senders of requests.
///
/// A step may be scheduled while the one before it is still running.
class Scheduler {
 public:
  /// The longest sequence that `rules` allow must fit the blocks.
  Scheduler(const SchedulerLimits& limits, SequenceRules rules, AdapterSlots adapters = {});

  void add(RequestId id, PreparedRequest request);
  void cancel(RequestId id);
  void cancel_all() { end_sequences(std::nullopt, FinishReason::Cancelled, ""); }
  /// Also forgets the steps in flight.
  void fail_all(const std::string& error);
  void reset_prefix_cache() { ++cache_resets_; }

  /// Null if nothing can run until the step in flight is committed or a paused request resumes.
  /// The step lasts until it is committed.
  const backend::Step* schedule();
  /// Takes the result of the oldest step in flight.
  void commit(backend::StepResult result);
  std::vector<Event> take_events();

  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  /// Whether so few sequences run that a step has rows to spare for drafts.
  bool has_room_for_drafts() const { return std::ssize(running_) <= Drafter::kMaxSequences; }
  /// Gives the sequences whose last token is known a draft, for the next `schedule`.
  void make_drafts(Drafter& drafter);
  bool busy() const;
  EngineStats stats() const;

 private:
  struct SequenceState {
    RequestId request;
    int choice;
    Sequence sequence;
    std::shared_ptr<Share> share;
    std::uint64_t arrival_step;
    Stopwatch since_submitted;
    bool was_admitted = false;
    bool was_preempted = false;  ///< and so waits ahead of every priority
    int times_overtaken = 0;     ///< by later requests, while it was the oldest that waited
    Stopwatch since_admitted;
    double prefill_seconds = 0;
    int reply_when_admitted = 0;  ///< its size

    int scheduled = 0;    ///< tokens that the cache holds once the steps in flight have run
    int unseen = 0;       ///< tokens that those steps sample
    int last_output = 0;  ///< which output samples the last of them
    BlockTable blocks;

    AdapterSlots::Lease adapter;  ///< while it has blocks
    std::vector<TokenId> draft;   ///< for its next chunk
    DraftRecord draft_record;
    bool awaits_search = false;  ///< a beam that has its result, while others do not

    int size() const { return static_cast<int>(sequence.tokens().size()) + unseen; }
    int gap() const { return size() - scheduled; }
    bool is_paused() const;
  };
  using StatePointer = std::shared_ptr<SequenceState>;

  /// A sequence's part in a step.
  struct ScheduledChunk {
    StatePointer state;
    int outputs;
    bool samples;
    bool ends;  ///< it computes the last of a prompt that gets no reply
    std::vector<TokenId> draft;
  };

  struct Search {
    BeamSearch chooser;
    std::vector<StatePointer> beams;  ///< one that awaits the search may be in neither queue
  };

  struct Batch {
    backend::Step step;
    std::vector<ScheduledChunk> chunks;
  };

  /// The waiting sequence whose turn it is, and an older one that its priority puts it before.
  struct Candidate {
    StatePointer state, overtaken;
  };

  static bool can_advance(const SequenceState& state);
  bool has_room(const backend::Step& step) const;
  bool has_free_slot() const;
  /// Starts a waiting sequence if there are blocks for it, and at most `max_gap` tokens to compute.
  bool admit(const Candidate& candidate, backend::Step& step,
             int max_gap = std::numeric_limits<int>::max());
  void preempt(const StatePointer& state);
  /// Gives blocks to the running sequences that can advance, at the cost of others, and lists them.
  std::vector<StatePointer> grow_running(backend::Step& step);
  void add_decodes(std::vector<StatePointer> states, int rows, Batch& batch);
  void add_prefills(std::vector<StatePointer> states, Batch& batch);
  void add_chunk(const StatePointer& state, int max_rows, Batch& batch);
  void commit(const ScheduledChunk& chunk, std::span<backend::OutputResult> results);
  void hand_to_search(const StatePointer& state, backend::OutputResult result);
  void end_search(RequestId id, FinishReason reason, const std::string& error);
  Candidate next_waiting() const;
  StatePointer shortest_waiting(std::span<const StatePointer> prefills) const;
  /// The running sequence to preempt first among those that `may_go`, or null.
  StatePointer victim(const std::function<bool(const SequenceState&)>& may_go) const;
  void share_slots(backend::Step& step);
  void publish_blocks(SequenceState& state);
  /// Its blocks and its adapter's slot.
  void release(SequenceState& state);
  void report(const SequenceState& state, Completion added);
  /// Those of one request, or all.
  void end_sequences(std::optional<RequestId> id, FinishReason reason, const std::string& error);
  void drop_finished();

  SchedulerLimits limits_;
  SequenceRules rules_;
  CacheManager cache_;
  AdapterSlots adapters_;
  std::map<RequestId, Search> searches_;
  std::deque<StatePointer> waiting_;
  std::vector<StatePointer> running_;  ///< oldest first
  std::deque<Batch> in_flight_;
  std::vector<Event> events_;
  Shares shares_;
  bool has_priorities_ = false;  ///< a sequence has been put before an older one
  bool is_full_ = false;         ///< the last step had no slot, row or block for a waiting sequence
  Stopwatch since_prefill_;
  std::uint64_t cache_resets_ = 0;
  EngineStats totals_;
};

}  // namespace chaski::engine
