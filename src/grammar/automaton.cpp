#include "grammar/automaton.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace chaski::grammar {
namespace {

using Kind = Grammar::Node::Kind;

// In steps, which are looks at a thread.
constexpr int kCostOfLookup = 8;
constexpr int kCostOfEntry = 32;
constexpr std::int64_t kMaxStartWork = 8'000'000;
// Growing a larger table would be one long pause.
constexpr int kMaxStacks = 1 << 21;

[[noreturn]] void fail_as_ambiguous() {
  fail("its grammar is too ambiguous to follow");
}

int next_turn(const Grammar::Node& node, int done) {
  // Without a bound, turns past the least are all alike.
  return node.most == kUnbounded ? std::min(done + 1, node.least) : done + 1;
}

}  // namespace

Automaton::Cache::Cache(std::pmr::memory_resource* memory)
    : frames(memory),
      unfolded_in(memory),
      keys(memory),
      state_of(memory),
      restored(memory),
      states(memory),
      threads(memory),
      moves(memory),
      stacks(memory),
      open(memory) {}

Automaton::Automaton(Grammar grammar, Term root, std::pmr::memory_resource* kept,
                     std::pmr::memory_resource* cache)
    : grammar_(std::move(grammar)),
      root_(root),
      saved_frames_(kept),
      saved_keys_(kept),
      cache_memory_(cache),
      work_left_(kMaxStartWork) {
  for (const ByteSet& bytes : grammar_.byte_sets()) {
    std::array<int, 512> renumbered{};
    classes_ = 0;
    for (int byte = 0; byte < 256; ++byte) {
      int& number = renumbered[2 * class_of_[byte] + (bytes[byte] ? 1 : 0)];
      if (number == 0) number = static_cast<int>(++classes_);
      class_of_[byte] = number - 1;
      byte_of_class_[number - 1] = byte;
    }
  }
  start_cache();
  save(kDead);
  save(kStart);
}

void Automaton::start_cache() {
  cache_.emplace(cache_memory_);
  state_of_stacks();
  cache_->stacks.push_back(pushed({root_, 0, kEmpty}));
  state_of_stacks();
}

Automaton::Frame Automaton::frame_of(const Interner<int>& frames, Stack stack) {
  const std::span<const int> frame = frames[stack];
  return {frame[0], frame[1], frame[2]};
}

void Automaton::spend(std::size_t steps) {
  work_left_ -= static_cast<std::int64_t>(steps);
  if (work_left_ < 0) fail_as_ambiguous();
}

Automaton::Stack Automaton::pushed(const Frame& frame, Interner<int>& frames) {
  const int before = frames.size();
  if (before == kMaxStacks) fail_as_ambiguous();
  const Stack stack = frames.intern(std::array{frame.term, frame.done, frame.below});
  spend(stack == before ? kCostOfEntry : kCostOfLookup);
  return stack;
}

void Automaton::enter(Term term, Stack below, bool is_free_text) {
  if (grammar_[term].kind != Kind::Bytes) {
    cache_->open.emplace_back(pushed({term, 0, below}), is_free_text);
    return;
  }
  spend(2);
  cache_->threads.push_back({term, below, is_free_text});
}

void Automaton::unfold(Stack stack, bool is_free_text, StateRecord& state) {
  const auto [term, done, below] = frame_of(cache_->frames, stack);
  const Grammar::Node& node = grammar_[term];
  if (node.kind == Kind::Bytes) return enter(term, below, is_free_text);
  const std::span<const Term> parts = grammar_.parts(node);
  if (node.kind == Kind::Choice) {
    for (const Term part : parts) enter(part, below, is_free_text);
  } else if (parts.empty()) {
    cache_->open.emplace_back(below, is_free_text);
  } else if (node.kind == Kind::Sequence) {
    enter(parts[done], done + 1 < node.count ? pushed({term, done + 1, below}) : below,
          is_free_text);
  } else if (node.kind == Kind::Search) {
    // The text after the match goes on counting from the text before it.
    const bool has_text_after = grammar_[parts[2]].kind == Kind::Repeat;
    enter(parts[1], has_text_after ? pushed({parts[2], done, below}) : below, false);
    if (done < node.most) enter(parts[0], pushed({term, next_turn(node, done), below}), false);
    state.free_characters = std::max(state.free_characters, node.most - done);
  } else {
    if (done >= node.least) cache_->open.emplace_back(below, false);
    if (done == node.most) return;
    const int next = next_turn(node, done);
    enter(parts[0], next == node.most ? below : pushed({term, next, below}), node.is_free_text);
    if (node.is_free_text)
      state.free_characters = std::max(state.free_characters, node.most - done);
  }
}

/// Of stacks that differ only in the turns of a repeat that may stop, the one with the fewest takes
/// all that the others do.
void Automaton::drop_dominated_stacks() {
  std::pmr::vector<Stack>& stacks = cache_->stacks;
  spend(stacks.size() * kCostOfLookup);
  const auto counted = std::partition(stacks.begin(), stacks.end(), [&](Stack stack) {
    if (stack == kEmpty) return true;
    const Frame frame = frame_of(cache_->frames, stack);
    const Grammar::Node& node = grammar_[frame.term];
    return node.kind != Kind::Repeat || frame.done < node.least;
  });
  const auto order = [&](Stack stack) {
    const Frame frame = frame_of(cache_->frames, stack);
    return std::pair(std::pair(frame.term, frame.below), frame.done);
  };
  std::ranges::sort(counted, stacks.end(), {}, order);
  const auto same_repeat = [&](Stack a, Stack b) { return order(a).first == order(b).first; };
  stacks.erase(std::unique(counted, stacks.end(), same_repeat), stacks.end());
}

Automaton::State Automaton::state_of_stacks() {
  Cache& cache = *cache_;
  drop_dominated_stacks();
  std::ranges::sort(cache.stacks);
  cache.stacks.erase(std::unique(cache.stacks.begin(), cache.stacks.end()), cache.stacks.end());
  const int key = cache.keys.intern(cache.stacks);
  cache.state_of.resize(cache.keys.size(), kUnknown);
  if (cache.state_of[key] != kUnknown) return cache.state_of[key];

  StateRecord state{.first_thread = static_cast<int>(cache.threads.size()), .key = key};
  ++cache.unfoldings;
  cache.open.clear();
  for (const Stack stack : cache.stacks) cache.open.emplace_back(stack, false);
  while (!cache.open.empty()) {
    const auto [stack, is_free_text] = cache.open.back();
    cache.open.pop_back();
    state.may_end |= stack == kEmpty;
    if (stack == kEmpty) continue;
    if (stack >= std::ssize(cache.unfolded_in)) cache.unfolded_in.resize(cache.frames.size());
    if (std::exchange(cache.unfolded_in[stack], cache.unfoldings) == cache.unfoldings) continue;
    spend(kCostOfLookup / 2);
    unfold(stack, is_free_text, state);
  }
  return cache.state_of[key] = add_state(state);
}

/// The state's threads are the last in the cache.
Automaton::State Automaton::add_state(StateRecord state) {
  Cache& cache = *cache_;
  state.threads = static_cast<int>(cache.threads.size()) - state.first_thread;
  spend(state.threads + classes_ + kCostOfEntry);
  ByteSet taken;
  for (const Thread& thread : std::span(cache.threads).last(state.threads))
    taken |= grammar_.bytes(thread.term);
  for (const std::uint8_t byte : std::span(byte_of_class_).first(classes_))
    cache.moves.push_back(taken[byte] ? kUnknown : kDead);
  moves_ = cache.moves.data();
  cache.states.push_back(state);
  return static_cast<State>(cache.states.size() - 1);
}

Automaton::State Automaton::find_move(State state, unsigned char byte) {
  Cache& cache = *cache_;
  const StateRecord from = cache.states[state];
  spend(from.threads + kCostOfEntry);
  cache.stacks.clear();
  for (const Thread& thread : std::span(cache.threads).subspan(from.first_thread, from.threads)) {
    if (grammar_.bytes(thread.term)[byte]) cache.stacks.push_back(thread.rest);
  }
  const State reached = state_of_stacks();
  return cache.moves[state * classes_ + class_of_[byte]] = reached;
}

Automaton::State Automaton::without_free_text(State state) {
  Cache& cache = *cache_;
  const StateRecord whole = cache.states[state];
  if (whole.free_characters == 0) return state;
  if (whole.without_free_text != kUnknown) return whole.without_free_text;
  const StateRecord rest{.first_thread = static_cast<int>(cache.threads.size())};
  for (int index = 0; index < whole.threads; ++index) {
    const Thread thread = cache.threads[whole.first_thread + index];
    if (!thread.is_free_text) cache.threads.push_back(thread);
  }
  const State added = add_state(rest);
  return cache.states[state].without_free_text = added;
}

/// Leaves the copies in the cache's `stacks`.
void Automaton::copy_stacks(std::span<const Stack> stacks, const Interner<int>& from,
                            Interner<int>& to) {
  std::pmr::monotonic_buffer_resource scratch(cache_memory_);
  std::pmr::unordered_map<Stack, Stack> copy_of(&scratch);
  copy_of[kEmpty] = kEmpty;
  std::pmr::vector<Stack> path(&scratch);
  cache_->stacks.clear();
  for (const Stack stack : stacks) {
    for (Stack top = stack; !copy_of.contains(top); top = frame_of(from, top).below)
      path.push_back(top);
    for (; !path.empty(); path.pop_back()) {
      spend(kCostOfEntry);
      Frame frame = frame_of(from, path.back());
      frame.below = copy_of[frame.below];
      copy_of[path.back()] = pushed(frame, to);
    }
    cache_->stacks.push_back(copy_of[stack]);
  }
}

int Automaton::save(State state) {
  Cache& cache = *cache_;
  if (cache.states[state].saved != kUnknown) return cache.states[state].saved;
  copy_stacks(cache.keys[cache.states[state].key], cache.frames, saved_frames_);
  std::ranges::sort(cache.stacks);
  const int saved = saved_keys_.intern(cache.stacks);
  cache.restored.resize(saved_keys_.size(), kUnknown);
  cache.restored[saved] = state;
  return cache.states[state].saved = saved;
}

Automaton::State Automaton::restore(int saved) {
  if (!cache_) start_cache();
  Cache& cache = *cache_;
  cache.restored.resize(saved_keys_.size(), kUnknown);
  if (cache.restored[saved] == kUnknown) {
    copy_stacks(saved_keys_[saved], saved_frames_, cache.frames);
    cache.restored[saved] = state_of_stacks();
  }
  return cache.restored[saved];
}

}  // namespace chaski::grammar
