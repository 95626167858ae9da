#include "server/retrieval/pooling_call.h"

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "model/model.h"
#include "server/random_name.h"
#include "server/refusal.h"
#include "server/request_cost.h"

namespace chaski::server::retrieval {
namespace {

constexpr int kMaxTexts = 2048;  // as in OpenAI's API
constexpr std::uint64_t kEnvelopeBytes = 4 << 10;

PoolingOptions read_options(openai::Body& body, std::optional<int> dimensions) {
  body.allow_only("add_special_tokens", true);
  body.allow_only("truncation_side", "right");
  for (const char* key : {"max_tokens_per_query", "max_tokens_per_doc"}) body.allow_only(key, 0);
  for (const char* key : {"messages", "chat_template", "chat_template_kwargs", "rank_fields"})
    body.allow_only(key);
  body.accept({"user"});
  PoolingOptions options{body.find<std::string>("prompt_name"),
                         body.find<std::string>("instruction"),
                         body.find<int>("truncate_prompt_tokens"), dimensions};
  if (body.get("truncate", false) && !options.truncate_prompt_tokens)
    options.truncate_prompt_tokens = -1;
  // vLLM has had all three names.
  for (const char* key : {"normalize", "activation", "use_activation"}) {
    if (const std::optional<bool> uses = body.find<bool>(key)) options.use_activation = uses;
  }
  return options;
}

int outputs_of(const model::ModelSpec& spec) {
  return spec.pooling.value().outputs(spec.hidden);
}

}  // namespace

PoolingCall::PoolingCall(openai::Body& body, std::optional<int> dimensions)
    : body_(body),
      model_(body.served()),
      prompts_(model_.engine, read_options(body, dimensions),
               model_.options.special_tokens_in_messages),
      dimensions_(dimensions.value_or(outputs_of(model_.engine.model().spec))),
      encoding_(model_.memory.requests) {}

std::span<const Json> PoolingCall::items_of(const std::string& field) const {
  const Json& given = body_.raw(field);
  if (given.is_null()) fail_field(field, "is missing");
  if (!given.is_array()) return {&given, 1};
  if (given.empty()) fail_field(field, "is empty");
  // With an embedding model, each document may bring a query.
  const int most = std::clamp(model_.options.max_queued_requests / 2, 1, kMaxTexts);
  if (std::ssize(given) > most)
    fail_field(field, "has {} texts, but one request may have at most {}", given.size(), most);
  return given.get_ref<const Json::array_t&>();
}

std::vector<Text> PoolingCall::texts_of(const std::string& field) {
  std::vector<Text> texts;
  std::uint64_t most_bytes = 0;
  for (const Json& item : items_of(field)) {
    const std::string name =
        body_.raw(field).is_array() ? fmt::format("{}[{}]", field, texts.size()) : field;
    const Json& text = item.contains("text") ? item.at("text") : item;
    if (!text.is_string()) fail_field(name, "should be a string");
    texts.push_back({name, text.get_ref<const std::string&>()});
    prompts_.check_text(texts.back());
    most_bytes = std::max(most_bytes, encoding_bytes(texts.back().text));
  }
  encoding_.add(most_bytes);
  return texts;
}

void PoolingCall::add(Request request) {
  request.priority = body_.get("priority", 0);
  request.cache_salt = body_.get<std::string>("cache_salt", "");
  request.adapter = body_.adapter();
  const engine::PreparedRequest& prepared =
      requests_.emplace_back(model_.engine.prepare(std::move(request)));
  body_.memory().add(prepared.prepared->bytes() + prepared.cache_salt.size() +
                     prepared.prompt.size() * sizeof(TokenId));
}

Answer PoolingCall::start(const std::string& id_prefix, std::uint64_t held_bytes,
                          std::uint64_t text_bytes, Write write) {
  const auto id = body_.get("request_id", body_.request_id().value_or(random_name(kIdSize)));
  if (id.size() > kMaxRequestIdBytes)
    fail_field("request_id", "has more than {} bytes", kMaxRequestIdBytes);
  std::size_t tokens = 0;
  for (const engine::PreparedRequest& request : requests_) tokens += request.prompt.size();
  const Json envelope = {
      {"id", id_prefix + id},
      {"object", "list"},
      {"created", std::time(nullptr)},
      {"model", body_.model_name()},
      {"usage", {{"prompt_tokens", tokens}, {"completion_tokens", 0}, {"total_tokens", tokens}}}};
  body_.warn_of_unknown();

  // A vector keeps the room that it had before it was cut to its dimensions.
  held_bytes += requests_.size() * outputs_of(model_.engine.model().spec) * sizeof(float);
  const std::shared_ptr<Ticket> ticket = model_.submit({.requests = std::move(requests_),
                                                        .sender = body_.sender(),
                                                        .held_bytes = held_bytes,
                                                        .text_bytes = kEnvelopeBytes + text_bytes});
  auto proceed = [start = open_json_object(envelope), write = std::move(write),
                  &mailbox = ticket->mailbox()](HttpResponse& response) {
    Mailbox::Mail mail = mailbox.take();
    if (!mail.is_last) return false;
    std::vector<engine::Vector> vectors;
    for (Event& event : mail.events) {
      require_success(event.added);
      if (event.added.vector.empty()) throw Refusal(503, "the request was cancelled");
      vectors.push_back(std::move(event.added.vector));
    }
    response.append(start);
    write(vectors, response);
    response.append("}");
    return true;
  };
  return {json_pieces(ticket->text_memory()), ticket, std::move(proceed)};
}

}  // namespace chaski::server::retrieval
