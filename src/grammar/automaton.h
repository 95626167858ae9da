#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/interner.h"

namespace chaski::grammar {

/// A deterministic automaton for a Grammar, whose states are made when they are first reached.
///
/// What remains to be matched is a stack of frames, and equal stacks share one number. A state is
/// the set of stacks that the bytes so far may have left.
///
/// States are a cache: finding a mask makes many that no reply reaches. Only those that are saved
/// outlive `clear`.
class Automaton {
 public:
  using State = int;
  static constexpr State kDead = 0;
  static constexpr State kStart = 1;

  /// `kept` holds the saved states, and `cache` all that `clear` frees. After a call has thrown,
  /// `clear` must be called.
  Automaton(Grammar grammar, Term root,
            std::pmr::memory_resource* kept = std::pmr::get_default_resource(),
            std::pmr::memory_resource* cache = std::pmr::get_default_resource());

  State after(State state, unsigned char byte) {
    const State known = moves_[state * classes_ + class_of_[byte]];
    return known != kUnknown ? known : find_move(state, byte);
  }

  bool may_end(State state) const { return cache_->states[state].may_end; }
  bool must_end(State state) const { return cache_->states[state].threads == 0; }
  /// How many characters that need no escape it takes for certain, whatever they are.
  int free_characters(State state) const { return cache_->states[state].free_characters; }
  /// The state without the stacks that take no more than those.
  State without_free_text(State state);

  /// A lasting number for a state that `after` gave. kDead and kStart are their own.
  int save(State state);
  State restore(int saved);
  /// Forgets all states, and allocates nothing. The next call must be `restore`.
  void clear() { cache_.reset(); }

  /// From here on, it throws an Error once it has done so much more work on new states. A step is
  /// a look at one thread.
  void allow_work(std::int64_t steps) { work_left_ = steps; }

 private:
  using Stack = int;
  static constexpr Stack kEmpty = -1;
  static constexpr State kUnknown = -1;

  struct Frame {
    Term term;
    int done;  ///< parts of a sequence, or turns of a repeat or a search
    Stack below;
  };
  /// It takes a byte of `term`, and leaves `rest`.
  struct Thread {
    Term term;
    Stack rest;
    bool is_free_text;
  };
  struct StateRecord {
    int first_thread = 0, threads = 0;
    bool may_end = false;
    int free_characters = 0;
    State without_free_text = kUnknown;
    int key = kUnknown, saved = kUnknown;
  };
  struct Cache {
    explicit Cache(std::pmr::memory_resource* memory);

    Interner<int> frames;
    std::pmr::vector<int> unfolded_in;  ///< by stack
    int unfoldings = 0;
    Interner<Stack> keys;              ///< the stacks of states
    std::pmr::vector<State> state_of;  ///< by key
    std::pmr::vector<State> restored;  ///< by saved number
    std::pmr::vector<StateRecord> states;
    std::pmr::vector<Thread> threads;
    std::pmr::vector<State> moves;
    std::pmr::vector<Stack> stacks;                 ///< of the state being found
    std::pmr::vector<std::pair<Stack, bool>> open;  ///< to unfold, and whether in free text
  };

  static Frame frame_of(const Interner<int>& frames, Stack stack);
  void spend(std::size_t steps);
  void start_cache();
  Stack pushed(const Frame& frame, Interner<int>& frames);
  Stack pushed(const Frame& frame) { return pushed(frame, cache_->frames); }
  void enter(Term term, Stack below, bool is_free_text);
  void unfold(Stack stack, bool is_free_text, StateRecord& state);
  void drop_dominated_stacks();
  State state_of_stacks();
  State add_state(StateRecord state);
  State find_move(State state, unsigned char byte);
  void copy_stacks(std::span<const Stack> stacks, const Interner<int>& from, Interner<int>& to);

  Grammar grammar_;
  Term root_;
  std::array<std::uint8_t, 256> class_of_{};  ///< bytes of one class are alike to every node
  std::array<std::uint8_t, 256> byte_of_class_{};
  std::size_t classes_ = 1;
  Interner<int> saved_frames_;
  Interner<Stack> saved_keys_;
  std::pmr::memory_resource* cache_memory_;
  std::optional<Cache> cache_;
  const State* moves_ = nullptr;  ///< the cache's
  std::int64_t work_left_;
};

}  // namespace chaski::grammar
