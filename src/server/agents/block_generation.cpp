#include "server/agents/block_generation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "server/random_name.h"
#include "server/refusal.h"
#include "server/request_cost.h"

namespace chaski::server::agents {

BlockGeneration::BlockGeneration(const ServedModel& model, openai::Body& body,
                                 const Request& request)
    : model_(model),
      model_name_(body.model_name()),
      sender_(body.sender()),
      streams_(body.get("stream", false)),
      parser_(std::make_shared<reply::Layout>(request.sampling.structured_output)),
      outcome_{.prompt_tokens = request.prompt.size()} {
  body.allow_only("n", 1);
  body.allow_only("prompt_logprobs");
}

Answer BlockGeneration::start(std::shared_ptr<BlockGeneration> generation, Request request) {
  // The blocks hold the text, and the last events of a stream repeat it several times.
  constexpr std::uint64_t kBytesPerReplyToken = 48, kEnvelopeBytes = 32 << 10;
  const BlockGeneration& self = *generation;
  Submission submission{
      {self.model_.engine.prepare(std::move(request))}, self.sender_, self.streams_};
  const std::uint64_t text =
      kBytesPerReplyToken *
      planned_tokens(submission.requests[0], self.model_.engine.info().max_model_len);
  submission.echo_bytes = self.echo_bytes();
  submission.held_bytes = text + 2 * self.echo_bytes();
  submission.text_bytes = kEnvelopeBytes + text + self.echo_bytes();
  const std::shared_ptr<Ticket> ticket = self.model_.submit(std::move(submission));
  return {self.streams_ ? event_stream(ticket->text_memory()) : json_pieces(ticket->text_memory()),
          ticket,
          [generation = std::move(generation), &mailbox = ticket->mailbox()](
              HttpResponse& response) { return generation->proceed(mailbox.take(), response); }};
}

bool BlockGeneration::proceed(const Mailbox::Mail& mail, HttpResponse& response) {
  for (const Event& event : mail.events) {
    const Completion& added = event.added;
    outcome_.cached_tokens += added.cached_tokens;
    outcome_.reply_tokens += added.token_ids.size();
    if (added.token_ids.empty() && !added.finish_reason) continue;
    if (streams_ && !std::exchange(has_started_, true)) write_start(response);
    try {
      require_success(added);
    } catch (const Refusal& error) {
      if (!streams_) throw;
      write_failure(error, response);
      return true;
    }
    for (const reply::Event& piece : parser_.push(added.text, added.finish_reason.has_value()))
      add(piece, response);
    if (added.finish_reason) note_ending(added);
  }
  if (!mail.is_last) return false;
  if (streams_ && !blocks_.empty()) write_closing(response);
  write_end(response);
  return true;
}

void BlockGeneration::add(const reply::Event& event, HttpResponse& response) {
  using Piece = reply::Event::Kind;
  if (event.kind == Piece::Reasoning && !shows_reasoning_) return;
  const bool is_call = event.kind == Piece::Call;
  if (is_call || blocks_.empty() ||
      (event.kind != Piece::Arguments && event.kind != blocks_.back().kind)) {
    if (streams_ && !blocks_.empty()) write_closing(response);
    blocks_.push_back(
        {event.kind, "", is_call ? event.text : "", is_call ? random_name(kIdSize) : ""});
    if (streams_) write_opening(response);
  }
  if (is_call) return;
  blocks_.back().text += event.text;
  if (streams_) write_piece(event.text, response);
}

void BlockGeneration::note_ending(const Completion& last) {
  const auto* stop = std::get_if<std::string>(&last.stop_reason);
  if (last.finish_reason != FinishReason::Stop || parser_.is_in_call()) {
    outcome_.ending = Ending::Length;
  } else if (std::ranges::count(blocks_, reply::Event::Kind::Call, &Block::kind) > 0) {
    outcome_.ending = Ending::Calls;
  } else if (stop != nullptr) {
    outcome_.ending = Ending::StopString;
    outcome_.stop_string = *stop;
  }
}

std::string named_event(const Json& data) {
  return fmt::format("event: {}\n{}", data.at("type").get<std::string>(), stream_event(data));
}

}  // namespace chaski::server::agents
