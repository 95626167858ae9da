#include "server/triton/generation.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "model/model.h"
#include "server/http/http.h"
#include "server/request_cost.h"
#include "server/triton/requests.h"

namespace chaski::server::triton {
namespace {

constexpr std::uint64_t kMaxLogitBytes = 256 << 20;
constexpr std::uint64_t kJsonBytesPerValue = 22;
constexpr std::uint64_t kTextBytesPerToken = 16;
constexpr std::uint64_t kEnvelopeBytes = 8 << 10;
constexpr std::uint64_t kStreamPieceBytes = 64 << 10;

std::vector<std::string> usual_outputs(const Inputs& inputs, bool takes_text, bool needs_indices) {
  std::vector<std::string> names = {takes_text ? "text_output" : "output_ids"};
  if (!takes_text) names.emplace_back("sequence_length");
  if (inputs.flag("return_log_probs"))
    names.insert(names.end(), {"cum_log_probs", "output_log_probs"});
  if (inputs.flag("return_context_logits")) names.emplace_back("context_logits");
  if (inputs.flag("return_generation_logits")) names.emplace_back("generation_logits");
  if (needs_indices) names.insert(names.end(), {"batch_index", "sequence_index"});
  return names;
}

}  // namespace

Generation::Generation(const ServedModel& model, const InferRequest& request, const Inputs& inputs)
    : model_(model),
      takes_text_(request.model != "tensorrt_llm"),
      streams_(inputs.flag(takes_text_ ? "stream" : "streaming")),
      repeats_prompt_(!streams_ && !inputs.flag("exclude_input_in_output")),
      outputs_(request.outputs),
      choices_(replies_in(inputs)),
      padding_(inputs.integer("end_id", 0).value_or(model.tokenizer.eos().value_or(0))) {
  if (streams_ && !request.may_stream) {
    fail_field(takes_text_ ? "stream" : "streaming", "needs generate_stream or ModelStreamInfer");
  }
  if (outputs_.empty())
    outputs_ = usual_outputs(inputs, takes_text_, streams_ && (inputs.batch() > 1 || choices_ > 1));

  model.check_reply_count(inputs.batch(), choices_);
  submission_ = {.sender = model.access.sender(request.authorization, request.peer),
                 .streams = streams_};
  for (int row = 0; row < inputs.batch(); ++row) {
    Request read = read_request(model, inputs, takes_text_, row);
    ask_for_scores(read);
    rows_.push_back(
        {read.prompt, takes_text_ && repeats_prompt_ ? inputs.texts("text_input", row)[0] : ""});
    const engine::PreparedRequest& added =
        submission_.requests.emplace_back(prepare(model, std::move(read), takes_text_));
    const std::uint64_t row_bytes =
        added.prompt.size() * sizeof(TokenId) + rows_.back().text.size();
    submission_.held_bytes += row_bytes;
    request.memory->add(3 * row_bytes + added.prepared->bytes());
  }
  plan_responses(request);
  total_logprobs_.resize(rows_.size() * choices_);
}

void Generation::plan_responses(const InferRequest& request) {
  std::uint64_t longest_prompt = 0, longest_reply = 0, echoed_text = 0;
  for (const engine::PreparedRequest& row : submission_.requests) {
    longest_prompt = std::max<std::uint64_t>(longest_prompt, row.prompt.size());
    longest_reply = std::max<std::uint64_t>(longest_reply, *row.sampling().max_tokens);
  }
  for (const Row& row : rows_) echoed_text += choices_ * row.text.size();
  const std::uint64_t vocabulary = model_.engine.model().spec.vocabulary;
  // Each row of a tensor is padded to the longest. A stream's response has one row.
  const std::uint64_t rows = streams_ ? 1 : rows_.size();
  const std::uint64_t replies = streams_ ? 1 : rows * choices_;
  const bool is_search = submission_.requests[0].sampling().beam_width > 1;
  const std::uint64_t length = streams_ && !is_search ? 1 : longest_reply;
  const auto values_in = [&](const std::string& name) {
    if (name == "context_logits") return rows * longest_prompt * vocabulary;
    if (name == "generation_logits") return replies * length * vocabulary;
    if (name == "output_ids") return replies * (length + (repeats_prompt_ ? longest_prompt : 0));
    return name == "output_log_probs" ? replies * length : replies;
  };

  std::uint64_t logit_bytes = 0;
  submission_.text_bytes = streams_ ? kStreamPieceBytes : kEnvelopeBytes;
  for (const std::string& name : outputs_) {
    const bool is_text = name == "text_output";
    const std::uint64_t bytes = is_text ? echoed_text + replies * length * kTextBytesPerToken
                                        : values_in(name) * sizeof(float);
    const bool is_logits = name.ends_with("logits");
    if (is_logits) logit_bytes += bytes;
    // The tensor is built beside its rows. Logits have theirs in the mailbox, whose memory then
    // serves for the response's copy.
    submission_.held_bytes += is_logits ? 0 : 2 * bytes;
    const bool is_json = std::ranges::count(request.json_outputs, name) > 0 && !is_text;
    submission_.text_bytes += is_json ? values_in(name) * kJsonBytesPerValue : bytes;
  }
  if (logit_bytes > kMaxLogitBytes) {
    fail_field(wants("context_logits") ? "context_logits" : "generation_logits",
               "would take {}, and the limit is {}", format_bytes(logit_bytes),
               format_bytes(kMaxLogitBytes));
  }
  // Padding is in a tensor, and was never in the mailbox.
  if (rows > 1) submission_.held_bytes += logit_bytes;
  submission_.echo_bytes = wants("context_logits") ? longest_prompt * vocabulary * sizeof(float)
                           : repeats_prompt_       ? longest_prompt * sizeof(TokenId)
                                                   : 0;
}

bool Generation::wants(std::string_view output) const {
  return std::ranges::count(outputs_, output) > 0;
}

void Generation::ask_for_scores(Request& request) const {
  SamplingParams& sampling = request.sampling;
  sampling.keep_logits = wants("context_logits") || wants("generation_logits");
  if (sampling.keep_logits || wants("cum_log_probs") || wants("output_log_probs"))
    sampling.logprobs = 0;
  if (wants("context_logits")) sampling.prompt_logprobs = 0;
}

std::vector<InferResponse> Generation::take() {
  Mailbox::Mail mail = ticket_->mailbox().take();
  std::vector<InferResponse> responses;
  for (Event& event : mail.events) {
    absorb(event);
    if (streams_ && (!event.added.token_ids.empty() || event.added.finish_reason))
      responses.push_back(respond({&event, 1}));
  }
  if (!streams_ && mail.is_last) responses.push_back(respond(mail.events));
  if (mail.is_last) responses.back().is_final = true;
  return responses;
}

void Generation::absorb(Event& event) {
  Completion& added = event.added;
  require_success(added);
  Row& row = rows_[event.request];
  std::ranges::move(added.prompt_scores, std::back_inserter(row.scores));
  // The prompt's last position is the one that chose the reply's first token.
  if (wants("context_logits") && event.choice == 0 && !added.scores.empty() &&
      !std::exchange(row.has_all_logits, true)) {
    row.scores.push_back(added.scores[0]);
  }
  if (added.has_end_token) {
    added.token_ids.pop_back();
    if (!added.scores.empty()) added.scores.pop_back();
  }
  for (const TokenScore& score : added.scores)
    total_logprobs_[event.request * choices_ + event.choice] += score.logprob;
}

InferResponse Generation::respond(std::span<const Event> events) {
  InferResponse response{.is_final = false};
  for (const std::string& name : outputs_) response.outputs.push_back(output(name, events));
  return response;
}

Tensor Generation::output(const std::string& name, std::span<const Event> events) {
  const std::int64_t batch = streams_ ? 1 : std::ssize(rows_);
  const std::vector<std::int64_t> by_reply = {batch, std::ssize(events) / batch};
  const auto each = [&](const auto& value_of) {
    std::vector<decltype(value_of(events[0]))> values;
    for (const Event& event : events) values.push_back(value_of(event));
    return values;
  };
  const auto tokens_of = [&](const Event& event) {
    std::vector<TokenId> tokens =
        repeats_prompt_ ? rows_[event.request].prompt : std::vector<TokenId>();
    tokens.insert(tokens.end(), event.added.token_ids.begin(), event.added.token_ids.end());
    return tokens;
  };
  const auto logprobs_of = [](const Event& event) {
    std::vector<float> logprobs;
    logprobs.reserve(event.added.scores.size());
    for (const TokenScore& score : event.added.scores) logprobs.push_back(score.logprob);
    return logprobs;
  };

  if (name == "text_output") {
    return tensor_of(name, {std::ssize(events)}, each([&](const Event& event) {
                       return (repeats_prompt_ ? rows_[event.request].text : "") + event.added.text;
                     }));
  }
  if (name == "output_ids") return padded(name, by_reply, each(tokens_of), padding_);
  if (name == "output_log_probs") return padded(name, by_reply, each(logprobs_of), 0.0F);
  if (name == "cum_log_probs") {
    return tensor_of(name, by_reply, each([&](const Event& event) {
                       return total_logprobs_[event.request * choices_ + event.choice];
                     }));
  }
  if (!name.ends_with("logits")) {
    return tensor_of(name, by_reply, each([&](const Event& event) {
                       if (name == "sequence_length")
                         return static_cast<int>(tokens_of(event).size());
                       return name == "batch_index" ? static_cast<int>(event.request)
                                                    : event.choice;
                     }));
  }
  return logits(name, events);
}

Tensor Generation::logits(const std::string& name, std::span<const Event> events) {
  const bool of_prompt = name == "context_logits";
  std::vector<std::span<const TokenScore>> rows;
  std::size_t length = 0;
  for (const Event& event : events) {
    if (of_prompt && event.choice > 0 && !streams_) continue;
    rows.emplace_back(of_prompt ? rows_[event.request].scores : event.added.scores);
    length = std::max(length, rows.back().size());
  }
  const std::int64_t batch = streams_ ? 1 : std::ssize(rows_);
  const int vocabulary = model_.engine.model().spec.vocabulary;
  Tensor tensor{name, "FP32", {batch}};
  if (!of_prompt) tensor.shape.push_back(std::ssize(events) / batch);
  tensor.shape.insert(tensor.shape.end(), {static_cast<std::int64_t>(length), vocabulary});

  const std::size_t row_bytes = vocabulary * sizeof(float);
  tensor.bytes.resize(rows.size() * length * row_bytes);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t place = row * length; const TokenScore& score : rows[row])
      std::memcpy(&tensor.bytes[place++ * row_bytes], score.logits.data(), row_bytes);
  }
  for (const Event& event : events) {
    if (of_prompt) rows_[event.request].scores = {};
  }
  return tensor;
}

}  // namespace chaski::server::triton
