#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include <gtest/gtest.h>

#include "base/random.h"
#include "engine/scheduler/scheduler.h"
#include "grammar/matcher.h"
#include "grammar/regex.h"

// A stand-in for a device, for the scheduler's tests.
namespace chaski::engine {

using backend::Step;

// So few that prompts often start alike.
inline constexpr int kVocabulary = 3;

inline constexpr int kSlots = 2;

inline std::vector<float> logprobs_of(std::uint64_t hash) {
  std::vector<float> logprobs(kVocabulary);
  for (int token = 0; token < kVocabulary; ++token)
    logprobs[token] = -static_cast<float>(random_fraction(hash, token));
  return logprobs;
}

inline std::vector<float> logprobs_after(std::span<const TokenId> tokens, std::uint64_t adapter) {
  std::uint64_t hash = adapter;
  for (const TokenId token : tokens) hash = random_bits(hash, token);
  return logprobs_of(hash);
}

inline backend::OutputResult result_of(const Step& step, const Step::Output& output,
                                       const std::vector<float>& logprobs) {
  std::vector<float> adjusted = logprobs;
  step.adjust(output, adjusted);
  const TokenId token =
      output.token >= 0
          ? output.token
          : static_cast<TokenId>(std::ranges::max_element(adjusted) - adjusted.begin());
  TokenScore score{token, logprobs[token], 1};
  for (TokenId other = 0; other < kVocabulary && output.top_logprobs > 0; ++other)
    score.top.push_back({other, logprobs[other]});
  std::ranges::sort(score.top, std::greater(), &TokenLogprob::logprob);
  if (output.keep_logits) score.logits = logprobs;
  return {score};
}

inline std::shared_ptr<grammar::Matcher> matcher_for(const Request& request) {
  const std::optional<std::string>& regex = request.sampling.structured_output.regex;
  if (!regex) return nullptr;
  grammar::Grammar grammar;
  const grammar::Term root = add_regex(*regex, false, grammar).term;
  return std::make_shared<grammar::Matcher>(
      grammar, root,
      std::make_shared<grammar::TokenIndex>(std::vector<std::string>{"0", "1", "2"}));
}

inline ops::CacheLayout layout_with(std::vector<int> windows) {
  ops::CacheLayout layout;
  layout.windows = std::move(windows);
  return layout;
}

inline PreparedRequest prepared(const Request& request) {
  return prepare(request, nullptr, kVocabulary, matcher_for(request));
}

/// A model whose cache holds a hash of the tokens so far, as do its states, so any block that is
/// wrong changes its answer. Its windows must be at least 2.
class HashingModel {
 public:
  explicit HashingModel(const SchedulerLimits& limits)
      : block_size_(limits.block_size),
        windows_(limits.cache.windows),
        cache_(limits.blocks * windows_.size() * limits.block_size),
        states_(limits.states) {}

  AdapterSlots slots() {
    return {kSlots, [this](int slot, const model::Adapter& adapter) {
              adapters_[slot] = adapter.identity;
            }};
  }

  backend::StepResult run(const Step& step) {
    for (const auto& [from, to] : step.copies)
      std::copy_n(&cache_.at(from * block_size_), block_size_, &cache_.at(to * block_size_));
    copies += step.copies.size();
    std::vector<std::uint64_t> hashes(step.rows());
    for (int group = 0; group < step.cache_groups; ++group) {
      for (const Step::Chunk& chunk : step.chunks) write(step, chunk, group, hashes);
      for (const Step::Chunk& chunk : step.chunks) check_window(step, chunk, group);
    }
    for (const Step::Chunk& chunk : step.chunks) {
      if (!states_.empty() && !step.is_draft) advance_state(step, chunk, hashes);
    }
    last_.clear();
    for (const Step::Output& output : step.outputs)
      last_.push_back(result_of(step, output, logprobs_of(hashes[output.row])));
    return last_;
  }

  std::size_t copies = 0, snapshots = 0, replayed = 0;

 private:
  struct Slot {
    TokenId token;
    std::uint64_t hash;
    int group;
  };

  struct State {
    int absorbed = -1;
    std::uint64_t hash = 0;
    std::vector<TokenId> drafted;
  };

  TokenId token_of(const Step& step, int row) const {
    const TokenId given = step.tokens[row];
    return given >= 0 ? given : last_.at(Step::carried(given)).score.token;
  }

  /// The state must arrive at the hashes that the KV cache gives.
  void advance_state(const Step& step, const Step::Chunk& chunk,
                     const std::vector<std::uint64_t>& hashes) {
    const Step::StateUse& use = chunk.state;
    State state =
        use.source == Step::kNoState ? State{0, adapters_[chunk.adapter]} : states_.at(use.source);
    ASSERT_EQ(state.absorbed, chunk.position - use.replayed);
    ASSERT_LE(use.replayed, std::ssize(state.drafted));
    std::vector<TokenId> tokens = std::exchange(state.drafted, {});
    tokens.resize(use.replayed);
    for (int row = 0; row < chunk.rows; ++row)
      tokens.push_back(token_of(step, chunk.first_row + row));

    std::span wanted = step.snapshots_of(chunk);
    for (std::span rest(tokens);; rest = rest.subspan(1), ++state.absorbed) {
      if (!wanted.empty() && wanted[0].position == state.absorbed) {
        ASSERT_NE(wanted[0].slot, use.slot);
        ASSERT_NE(wanted[0].slot, use.source);
        states_.at(wanted[0].slot) = state;
        wanted = wanted.subspan(1);
        ++snapshots;
      }
      if (std::ssize(rest) == use.drafted) break;
      state.hash = random_bits(state.hash, rest[0]);
    }
    ASSERT_TRUE(wanted.empty());
    ASSERT_EQ(state.hash, hashes[chunk.first_row + chunk.rows - use.drafted - 1]);
    state.drafted.assign(tokens.end() - use.drafted, tokens.end());
    states_.at(use.slot) = state;
    replayed += use.replayed;
  }

  Slot& slot(const Step& step, const Step::Chunk& chunk, int position, int group) {
    return cache_.at(step.slot_of(chunk, position, group, block_size_));
  }

  std::uint64_t hash_before(const Step& step, const Step::Chunk& chunk, int position, int group) {
    return position == 0 ? adapters_[chunk.adapter] : slot(step, chunk, position - 1, group).hash;
  }

  void write(const Step& step, const Step::Chunk& chunk, int group,
             std::vector<std::uint64_t>& hashes) {
    for (int row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row) {
      const int position = chunk.position + row - chunk.first_row;
      const TokenId token = token_of(step, row);
      const std::uint64_t hash = random_bits(hash_before(step, chunk, position, group), token);
      ASSERT_TRUE(group == 0 || hash == hashes[row]);
      slot(step, chunk, position, group) = {token, hashes[row] = hash, group};
    }
  }

  /// Every position that the chunk sees follows from the one before it.
  void check_window(const Step& step, const Step::Chunk& chunk, int group) {
    const int oldest = chunk.position + 1 - windows_[group];
    // A draft head's step names no adapter, which the first position depends on.
    for (int at = std::max(step.is_draft ? 1 : 0, oldest + 1); at < chunk.position + chunk.rows;
         ++at) {
      const Slot& own = slot(step, chunk, at, group);
      ASSERT_EQ(own.group, group);
      ASSERT_EQ(own.hash, random_bits(hash_before(step, chunk, at, group), own.token));
    }
  }

  int block_size_;
  std::vector<int> windows_;
  std::vector<Slot> cache_;
  std::vector<State> states_;
  std::map<int, std::uint64_t> adapters_;
  backend::StepResult last_;
};

}  // namespace chaski::engine
