#include "server/request_cost.h"

#include <algorithm>

#include <fmt/format.h>

#include "server/refusal.h"
#include "server/replicas/mailbox.h"
#include "server/served_model.h"

namespace chaski::server {
namespace {

constexpr std::uint64_t kMaxJsonContainers = 1'000'000;
// A list doubles as it grows. An object or a string has nodes of its own, also in a template's
// copy.
constexpr std::uint64_t kBytesPerJsonValue = 48;
constexpr std::uint64_t kBytesPerJsonNode = 192;
constexpr std::uint64_t kCopiesOfJsonText = 4;

// The tokenizer merges one word at a time, and has a symbol for each of its bytes.
constexpr std::uint64_t kEncodingBytesPerByte = 16;
constexpr std::uint64_t kEncodingBytesPerWordByte = 96;
constexpr std::uint64_t kMaxBytesPerCharacter = 4;

constexpr std::uint64_t kTokensWithoutLimit = 4096;
constexpr std::uint64_t kBytesPerSequence = 4096;
constexpr std::uint64_t kBytesPerPenalty = 48;
// Of a reply's ids and text, in lists that double as they grow.
constexpr std::uint64_t kQueuedBytesPerToken = 24;
// A reader pauses its sequences, but the steps in flight and their drafts still arrive.
constexpr std::uint64_t kEventsAfterPause = 4;
// A search holds its beams' sequences and replies three times while it forks them.
constexpr std::uint64_t kCopiesOfBeam = 3;
constexpr std::uint64_t kMaxRunningBeams = 512;

std::uint64_t score_bytes(std::uint64_t listed, std::uint64_t logits) {
  return 2 * sizeof(TokenScore) + 2 * listed * sizeof(TokenLogprob) + logits * sizeof(float);
}

}  // namespace

std::uint64_t parsed_json_bytes(std::string_view text) {
  std::uint64_t values = 1, strings = 0, containers = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
      strings += in_string ? 1 : 0;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else {
      values += c == ',' ? 1 : 0;
      containers += c == '[' || c == '{' ? 1 : 0;
    }
  }
  if (containers > kMaxJsonContainers) {
    throw Refusal(413,
                  fmt::format("the body has more than {} objects and lists", kMaxJsonContainers));
  }
  return kCopiesOfJsonText * text.size() + kBytesPerJsonValue * values +
         kBytesPerJsonNode * (strings + containers);
}

std::uint64_t encoding_bytes(std::string_view text) {
  std::uint64_t longest_word = 0;
  for (std::size_t i = 0, start = 0; i < text.size(); ++i) {
    if (i > 0 && text[i] == ' ' && static_cast<unsigned char>(text[i - 1]) > ' ') start = i;
    longest_word = std::max<std::uint64_t>(longest_word, i + 1 - start);
  }
  // The tokenizer refuses a longer word.
  longest_word = std::min<std::uint64_t>(longest_word, kMaxBytesPerCharacter * kMaxWordLength);
  return kEncodingBytesPerByte * text.size() + kEncodingBytesPerWordByte * longest_word;
}

std::uint64_t completion_bytes(const Completion& added) {
  std::uint64_t bytes = 2 * (added.text.size() + added.token_ids.size() * sizeof(TokenId)) +
                        added.vector.size() * sizeof(float);
  for (const auto* scores : {&added.scores, &added.prompt_scores}) {
    for (const TokenScore& score : *scores)
      bytes += score_bytes(score.top.size(), score.logits.size());
  }
  return bytes;
}

std::uint64_t planned_tokens(const engine::PreparedRequest& request, int context) {
  return std::min<std::uint64_t>(context - request.prompt.size(),
                                 request.sampling().max_tokens.value_or(kTokensWithoutLimit));
}

std::uint64_t running_bytes(std::span<const engine::PreparedRequest> requests, bool streams,
                            int context, int vocabulary) {
  std::uint64_t bytes = streams ? Mailbox::kMaxBacklogBytes : 0;
  std::uint64_t beams = 0, beam_result_bytes = 0;
  const engine::PreparedSampling* counted = nullptr;
  for (const engine::PreparedRequest& request : requests) {
    const SamplingParams& sampling = request.sampling();
    if (request.prepared.get() != counted) bytes += request.prepared->bytes();
    counted = request.prepared.get();

    const std::uint64_t prompt = request.prompt.size();
    const std::uint64_t logits = sampling.keep_logits ? vocabulary : 0;
    bytes += (prompt + request.penalised_tokens.size()) * sizeof(TokenId);
    if (sampling.prompt_logprobs) bytes += prompt * score_bytes(*sampling.prompt_logprobs, logits);

    const bool is_search = sampling.beam_width > 1;
    const std::uint64_t tokens = planned_tokens(request, context);
    const std::uint64_t per_token =
        kQueuedBytesPerToken + (sampling.logprobs ? score_bytes(*sampling.logprobs, logits) : 0);
    const bool is_sent_as_it_comes = streams && !is_search;
    const bool has_penalties = sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
                               sampling.frequency_penalty != 0;
    const std::uint64_t each =
        kBytesPerSequence + 2 * prompt * sizeof(TokenId) +
        (has_penalties ? std::min<std::uint64_t>(tokens, vocabulary) * kBytesPerPenalty : 0) +
        (is_sent_as_it_comes ? std::min(tokens, kTokensWithoutLimit) * kKeptBytesPerToken +
                                   kEventsAfterPause * (sizeof(Event) + per_token)
                             : tokens * (kKeptBytesPerToken + per_token));
    bytes += each * (is_search ? kCopiesOfBeam * sampling.beam_width : sampling.n);
    if (!is_search) continue;
    beams += sampling.beam_width;
    beam_result_bytes = std::max(
        beam_result_bytes,
        score_bytes(2 * sampling.beam_width + 2 * sampling.stop_token_ids.size(), vocabulary));
  }
  return bytes + std::min(beams, kMaxRunningBeams) * beam_result_bytes;
}

}  // namespace chaski::server
