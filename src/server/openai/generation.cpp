#include "server/openai/generation.h"

#include <algorithm>
#include <ctime>
#include <iterator>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json_text.h"
#include "server/request_cost.h"

namespace chaski::server::openai {
namespace {

// The usual sizes of a response's parts, as text.
constexpr std::uint64_t kChoiceBytes = 2 << 10;
constexpr std::uint64_t kTokenBytes = 12;
constexpr std::uint64_t kIdBytes = 7;
constexpr std::uint64_t kStreamPieceBytes = 32 << 10;

}  // namespace

Generation::Generation(const ServedModel& model, Body& body, Names names)
    : model_(model),
      sender_(body.sender()),
      names_(std::move(names)),
      id_(names_.id_prefix +
          body.get("request_id", body.request_id().value_or(random_name(kIdSize)))),
      model_name_(body.model_name()),
      created_(std::time(nullptr)),
      scores_(model.tokenizer, body.get("return_tokens_as_token_ids", false)),
      streams_(body.get("stream", false)),
      returns_ids_(body.get("return_token_ids", false)),
      prompt_logprobs_(body.find<int>("prompt_logprobs")) {
  if (id_.size() > names_.id_prefix.size() + kMaxRequestIdBytes)
    fail_field("request_id", "has more than {} bytes", kMaxRequestIdBytes);
  if (const std::optional<Fields> options = body.child("stream_options")) {
    if (!streams_) fail_field("stream_options", "needs \"stream\": true");
    ends_with_usage_ = options->get("include_usage", false);
    always_has_usage_ = ends_with_usage_ && options->get("continuous_usage_stats", false);
  }
}

Answer Generation::start(std::shared_ptr<Generation> generation,
                         std::vector<engine::PreparedRequest> requests) {
  Generation& self = *generation;
  for (const engine::PreparedRequest& request : requests) self.prompts_.push_back({request.prompt});
  self.choices_ = requests[0].sampling().n;
  Submission submission{std::move(requests), self.sender_, self.streams_};
  self.plan_text(submission);
  const std::shared_ptr<Ticket> ticket = self.model_.submit(std::move(submission));
  self.has_begun_.resize(self.prompts_.size() * self.choices_);
  return {self.streams_ ? event_stream(ticket->text_memory()) : json_pieces(ticket->text_memory()),
          ticket,
          [generation = std::move(generation), &mailbox = ticket->mailbox()](
              HttpResponse& response) { return generation->proceed(mailbox.take(), response); }};
}

void Generation::plan_text(Submission& submission) const {
  std::uint64_t whole = 0, longest_piece = 0;
  for (int index = 0; const engine::PreparedRequest& request : submission.requests) {
    const SamplingParams& sampling = request.sampling();
    const std::uint64_t size = request.prompt.size();
    const std::uint64_t echo = echo_bytes(index++, size);
    const std::uint64_t prompt =
        size * ((returns_ids_ ? kIdBytes : 0) +
                (prompt_logprobs_ ? ScoreWriter::planned_bytes(*prompt_logprobs_) : 0));
    const std::uint64_t per_token =
        kTokenBytes + (returns_ids_ ? kIdBytes : 0) +
        (sampling.logprobs ? ScoreWriter::planned_bytes(*sampling.logprobs) : 0);
    const std::uint64_t reply =
        kChoiceBytes + per_token * planned_tokens(request, model_.engine.info().max_model_len);
    whole += choices_ * (echo + reply) + (names_.has_prompt_in_choice ? choices_ : 1) * prompt;
    // A search sends each reply whole.
    longest_piece = std::max(longest_piece, echo + prompt + (sampling.beam_width > 1 ? reply : 0));
    submission.echo_bytes = std::max(submission.echo_bytes, echo + prompt);
    submission.held_bytes += size * (sizeof(TokenId) + (echo > 0 ? kTokenBytes : 0));
  }
  submission.text_bytes = streams_ ? kStreamPieceBytes + longest_piece : whole;
}

bool Generation::proceed(Mailbox::Mail mail, HttpResponse& response) {
  for (auto& [request, choice, added] : mail.events) {
    std::ranges::move(added.prompt_scores, std::back_inserter(prompts_[request].scores));
    if (choice == 0) cached_tokens_ += added.cached_tokens;
    if (!streams_) require_success(added);
  }
  if (streams_) {
    for (const Event& event : mail.events) append_chunks(event, response);
  }
  if (!mail.is_last) return false;

  if (streams_) {
    Json last = envelope();
    last.update({{"choices", Json::array()}, {"usage", usage()}});
    response.append((ends_with_usage_ ? stream_event(last) : "") + "data: [DONE]\n\n");
  } else {
    append_whole(mail.events, response);
  }
  // Freeing them here spares the thread of the sockets.
  prompts_.clear();
  return true;
}

void Generation::append_whole(std::span<const Event> events, HttpResponse& response) {
  response.append(open_json_object(envelope()) + R"(,"choices":[)");
  for (const Event& event : events) {
    if (&event != events.data()) response.append(",");
    const Piece piece = begin_piece(event);
    append_choice(piece, *choice_for(piece), response);
  }
  response.append("]");
  if (!names_.has_prompt_in_choice) append_prompt(prompts_[0], response);
  response.append(R"(,"usage":)" + json_text(usage()) + "}");
}

void Generation::append_chunks(const Event& event, HttpResponse& response) {
  require_success(event.added);
  if (event.added.token_ids.empty() && !event.added.finish_reason) return;
  const int index = static_cast<int>(event.request) * choices_ + event.choice;
  if (Json first = has_begun_[index] ? Json() : opening(index); !first.is_null()) {
    Json chunk = chunk_envelope();
    chunk["choices"].push_back(std::move(first));
    response.append(stream_event(chunk));
  }
  const Piece piece = begin_piece(event);
  const std::optional<Json> choice = choice_for(piece);
  if (!choice) return;
  response.append("data: " + open_json_object(chunk_envelope()) + R"(,"choices":[)");
  append_choice(piece, *choice, response);
  response.append("]");
  if (piece.is_first && !names_.has_prompt_in_choice) append_prompt(piece.prompt, response);
  response.append("}\n\n");
}

Generation::Piece Generation::begin_piece(const Event& event) {
  const int index = static_cast<int>(event.request) * choices_ + event.choice;
  const bool is_first = !has_begun_[index];
  has_begun_[index] = true;
  reply_tokens_ += event.added.token_ids.size();
  return {index, prompts_[event.request], static_cast<int>(event.request), event.added, is_first};
}

std::optional<Json> Generation::choice_for(const Piece& piece) {
  const Completion& added = piece.added;
  Json choice = {{"index", piece.index}, {"finish_reason", nullptr}, {"stop_reason", nullptr}};
  if (added.finish_reason) choice["finish_reason"] = name_of(*added.finish_reason);
  if (const auto* text = std::get_if<std::string>(&added.stop_reason))
    choice["stop_reason"] = *text;
  if (const auto* token = std::get_if<TokenId>(&added.stop_reason)) choice["stop_reason"] = *token;
  if (added.cumulative_logprob) choice["cumulative_logprob"] = *added.cumulative_logprob;
  if (returns_ids_) choice["token_ids"] = added.token_ids;
  const bool has_news = write_choice(piece, choice) || piece.is_first || added.finish_reason ||
                        returns_ids_ || !added.scores.empty();
  if (!has_news) return std::nullopt;
  return std::make_optional<Json>(std::move(choice));
}

void Generation::append_choice(const Piece& piece, const Json& choice, HttpResponse& response) {
  response.append(open_json_object(choice) + R"(,"logprobs":)");
  append_scores(piece, response);
  if (piece.is_first && names_.has_prompt_in_choice) append_prompt(piece.prompt, response);
  response.append("}");
}

void Generation::append_prompt(const Prompt& prompt, HttpResponse& response) const {
  if (returns_ids_)
    response.append(fmt::format(R"(,"prompt_token_ids":[{}])", fmt::join(prompt.tokens, ",")));
  if (!prompt_logprobs_) return;
  response.append(R"(,"prompt_logprobs":)");
  scores_.append_for_prompt(prompt.scores, *prompt_logprobs_, response);
}

Json Generation::envelope() const {
  return {{"id", id_},
          {"object", streams_ ? names_.chunk_object : names_.object},
          {"created", created_},
          {"model", model_name_}};
}

Json Generation::chunk_envelope() const {
  Json chunk = envelope();
  if (ends_with_usage_) chunk["usage"] = always_has_usage_ ? usage() : Json();
  return chunk;
}

Json Generation::usage() const {
  std::size_t prompt_tokens = 0;
  for (const Prompt& prompt : prompts_) prompt_tokens += prompt.tokens.size();
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", reply_tokens_},
          {"total_tokens", prompt_tokens + reply_tokens_},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
}

}  // namespace chaski::server::openai
