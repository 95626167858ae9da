#pragma once

#include <algorithm>
#include <map>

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

inline std::vector<float> logprobs_after(std::span<const TokenId> tokens, std::uint64_t adapter) {
  std::uint64_t hash = adapter;
  for (const TokenId token : tokens) hash = random_bits(hash, token);
  std::vector<float> logprobs(kVocabulary);
  for (int token = 0; token < kVocabulary; ++token)
    logprobs[token] = -static_cast<float>(random_fraction(hash, token));
  return logprobs;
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

inline PreparedRequest prepared(const Request& request) {
  return prepare(request, nullptr, kVocabulary, matcher_for(request));
}

/// A model whose cache holds the tokens themselves, so any block that is wrong changes its answer.
class HashingModel {
 public:
  explicit HashingModel(const SchedulerLimits& limits)
      : block_size_(limits.block_size), cache_(limits.blocks * limits.block_size, -1) {}

  AdapterSlots slots() {
    return {kSlots, [this](int slot, const model::Adapter& adapter) {
              adapters_[slot] = static_cast<TokenId>(adapter.identity);
            }};
  }

  backend::StepResult run(const Step& step) {
    for (const auto& [from, to] : step.copies)
      std::copy_n(&cache_.at(from * block_size_), block_size_, &cache_.at(to * block_size_));
    copies += step.copies.size();
    for (const Step::Chunk& chunk : step.chunks) {
      for (int row = 0; row < chunk.rows; ++row) {
        const TokenId token = step.tokens[chunk.first_row + row];
        slot(step, chunk, chunk.position + row) =
            (token >= 0 ? token : last_.at(Step::carried(token)).score.token) +
            kVocabulary * adapters_[chunk.adapter];
      }
    }
    last_.clear();
    for (const Step::Output& output : step.outputs) {
      const Step::Chunk& chunk = *std::prev(
          std::ranges::upper_bound(step.chunks, output.row, {}, &Step::Chunk::first_row));
      std::vector<TokenId> seen;
      for (int i = 0; i <= chunk.position + output.row - chunk.first_row; ++i) {
        seen.push_back(slot(step, chunk, i));
      }
      for (TokenId& token : seen) token -= kVocabulary * adapters_[chunk.adapter];
      last_.push_back(result_of(step, output, logprobs_after(seen, adapters_[chunk.adapter])));
    }
    return last_;
  }

  std::size_t copies = 0;

 private:
  TokenId& slot(const Step& step, const Step::Chunk& chunk, int position) {
    const int block = step.blocks.at(chunk.first_block + position / block_size_);
    return cache_.at(block * block_size_ + position % block_size_);
  }

  int block_size_;
  std::vector<TokenId> cache_;  ///< each marked by its adapter
  std::map<int, TokenId> adapters_;
  backend::StepResult last_;
};

}  // namespace chaski::engine
