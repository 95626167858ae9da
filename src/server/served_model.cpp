#include "server/served_model.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "engine/request_check.h"
#include "model/model.h"
#include "server/refusal.h"
#include "server/request_cost.h"

namespace chaski::server {
namespace {

constexpr std::size_t kMaxBytesPerToken = 256;

}  // namespace

const ServedModel& ServedModel::named(const std::string& wanted) const {
  std::vector<std::string_view> known;
  for (const ServedModel& served : all) {
    if (std::ranges::count(served.names, wanted) > 0) return served;
    known.push_back(served.name());
  }
  throw Refusal(404, fmt::format("the model \"{:.200}\" does not exist; this server has \"{}\"",
                                 wanted, fmt::join(known, "\", \"")));
}

const ServedModel& ServedModel::best_for(model::Task task) const {
  return *std::ranges::max_element(all, {}, [&](const ServedModel& served) {
    const model::Model& own = served.engine.model();
    return std::pair(own.spec.task() == task, own.can(task));
  });
}

void ServedModel::require(model::Task task) const {
  try {
    engine.model().require(task, name());
  } catch (const Error& error) {
    const ServedModel& other = best_for(task);
    if (other.engine.model().can(task))
      fail("{}; for this route, this server has \"{}\"", error.what(), other.name());
    if (task == model::Task::Generate) throw;
    fail("{}; to serve one beside it, add {} MODEL", error.what(),
         task == model::Task::Embed ? "--embedding-model" : "--reranker-model");
  }
}

std::string ServedModel::health_problem() const {
  for (const ServedModel& served : all) {
    if (std::string fault = served.engine.fault(); !fault.empty()) return fault;
    if (!served.replicas.is_stalled(options.stall_timeout)) continue;
    return fmt::format("the engine has finished no step for over {} s (--stall-timeout)",
                       options.stall_timeout);
  }
  return "";
}

void ServedModel::check_reply_count(std::size_t prompts, int choices) const {
  const std::int64_t replies = static_cast<std::int64_t>(prompts) * choices;
  if (const int most = std::min(engine::kMaxChoices, options.max_queued_requests); replies > most)
    fail_field("n", "times the number of prompts should be at most {}, not {}", most, replies);
}

std::shared_ptr<Ticket> ServedModel::submit(Submission submission) const {
  std::vector<engine::PreparedRequest>& requests = submission.requests;
  const int choices = requests.at(0).sampling().n;
  if (!requests[0].pooling) check_reply_count(requests.size(), choices);
  const auto reservation = std::make_shared<Reservation>(memory.requests);
  reservation->cover(running_bytes(requests, submission.streams, engine.info().max_model_len,
                                   engine.model().spec.vocabulary) +
                     submission.held_bytes + submission.text_bytes);
  std::shared_ptr<Reservation> text_memory = reservation->split(submission.text_bytes);
  std::size_t prompt_tokens = 0;
  for (const engine::PreparedRequest& request : requests) prompt_tokens += request.prompt.size();
  auto mailbox = std::make_shared<Mailbox>(
      Mailbox::Shape{static_cast<int>(requests.size()), choices, submission.streams,
                     submission.echo_bytes, prompt_tokens},
      reservation);
  for (engine::PreparedRequest& request : requests) request.sender = submission.sender;
  EngineThread& thread = replicas.submit(std::move(requests), mailbox);
  return std::make_shared<Ticket>(thread, std::move(mailbox), std::move(text_memory));
}

std::vector<TokenId> ServedModel::encode(std::string_view text, bool add_special) const {
  Reservation scratch(memory.requests);
  scratch.cover(encoding_bytes(text));
  return tokenizer.encode(text, {.add_special = add_special, .max_word_length = kMaxWordLength});
}

std::string ServedModel::decode(std::span<const TokenId> tokens, bool skip_special,
                                Reservation& reservation) const {
  // The text doubles as it grows, and a byte that is not UTF-8 becomes three.
  constexpr std::uint64_t kCopies = 4;
  std::uint64_t size = 0;
  for (const TokenId token : tokens) size += tokenizer.bytes_of(token).size();
  reservation.add(kCopies * size);
  return tokenizer.decode(tokens, skip_special);
}

void ServedModel::check_may_fit(std::string_view field, std::string_view text) const {
  const int context = engine.info().max_model_len;
  if (text.size() > kMaxBytesPerToken * context) {
    fail_field(field, "has {} bytes, but the maximum context length is {} tokens", text.size(),
               context);
  }
}

std::vector<TokenId> ServedModel::encode_prompt(std::string_view field, std::string_view text,
                                                bool add_special) const {
  check_may_fit(field, text);
  try {
    return encode(text, add_special);
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    fail_field(field, "cannot be encoded: {}", error.what());
  }
}

void ServedModel::check_fits(std::string_view field, std::span<const TokenId> prompt) const {
  if (const int context = engine.info().max_model_len; std::ssize(prompt) >= context) {
    fail_field(field, "has {} tokens, but the maximum context length is {} tokens, reply included",
               prompt.size(), context);
  }
}

}  // namespace chaski::server
