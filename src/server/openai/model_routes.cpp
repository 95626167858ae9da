#include "base/error.h"
#include "base/json_text.h"
#include "engine/request_check.h"
#include "model/model.h"
#include "server/openai/conversation.h"
#include "server/openai/routes.h"
#include "server/refusal.h"

// The routes that do not run the model.
namespace chaski::server::openai {

Answer models(const ServedModel& model, const HttpRequest& request) {
  const auto card = [&](const std::string& name, bool is_adapter) {
    const ServedModel& served = is_adapter ? model : model.named(name);
    return Json{{"id", name},
                {"object", "model"},
                {"created", served.created},
                {"owned_by", "chaski"},
                {"root", served.name()},
                {"parent", is_adapter ? Json(served.name()) : Json()},
                {"max_model_len", served.engine.info().max_model_len},
                {"task", name_of(served.engine.model().spec.task())}};
  };
  constexpr std::string_view kOneModel = "/v1/models/";
  if (request.path.starts_with(kOneModel)) {
    const std::string name = request.path.substr(kOneModel.size());
    return {json_response(card(name, model.adapters.find(name) != nullptr))};
  }
  Json cards;
  for (const ServedModel& served : model.all) {
    for (const std::string& name : served.names) cards.push_back(card(name, false));
  }
  for (const std::string& name : model.adapters.names()) cards.push_back(card(name, true));
  return {json_response({{"object", "list"}, {"data", cards}})};
}

Answer load_adapter(const ServedModel& model, const HttpRequest& request) {
  Body body(model, request, std::nullopt);
  const auto name = body.get<std::string>("lora_name", "");
  model.adapters.load(name, body.get<std::string>("lora_path", ""), body.get("load_inplace", false),
                      model.engine, model.memory.requests);
  body.warn_of_unknown();
  return {json_response({{"loaded", name}})};
}

Answer unload_adapter(const ServedModel& model, const HttpRequest& request) {
  Body body(model, request, std::nullopt);
  const auto name = body.get<std::string>("lora_name", "");
  model.adapters.unload(name);
  body.warn_of_unknown();
  return {json_response({{"unloaded", name}})};
}

Answer tokenize(const ServedModel& first, const HttpRequest& request) {
  Body body(first, request, std::nullopt);
  const ServedModel& model = body.served();
  const std::optional<std::string> prompt = body.find<std::string>("prompt");
  if (!prompt && body.raw("messages").is_null()) fail_field("prompt", "or messages is needed");
  if (!prompt) model.require(model::Task::Generate);
  const std::vector<TokenId> tokens =
      prompt ? model.encode(*prompt, body.get("add_special_tokens", true))
             : read_chat(model, body, false).prompt.tokens;
  const bool spells = body.get("return_token_strs", false);
  body.warn_of_unknown();
  body.memory().add(tokens.capacity() * sizeof(TokenId));
  HttpResponse response = json_pieces(std::make_shared<Reservation>(model.memory.requests));
  const auto append_list = [&](const auto& text_of) {
    for (std::size_t i = 0; i < tokens.size(); ++i)
      response.append((i > 0 ? "," : "") + text_of(tokens[i]));
  };
  response.append(open_json_object({{"count", tokens.size()},
                                    {"max_model_len", model.engine.info().max_model_len}}) +
                  R"(,"tokens":[)");
  append_list([](TokenId token) { return std::to_string(token); });
  response.append(spells ? R"(],"token_strs":[)" : R"(],"token_strs":null})");
  if (spells) {
    append_list([&](TokenId token) { return json_text(model.tokenizer.spelling(token)); });
    response.append("]}");
  }
  return {std::move(response)};
}

Answer detokenize(const ServedModel& first, const HttpRequest& request) {
  Body body(first, request, std::nullopt);
  const ServedModel& model = body.served();
  const auto tokens = body.find<std::vector<int>>("tokens");
  if (!tokens) fail_field("tokens", "is missing");
  engine::check_tokens("tokens", *tokens,
                       std::max(model.engine.model().spec.vocabulary, model.tokenizer.size()));
  body.warn_of_unknown();
  HttpResponse response = json_pieces(std::make_shared<Reservation>(model.memory.requests));
  response.append(R"({"prompt":)");
  response.append_json_string(model.decode(*tokens, false, body.memory()));
  response.append("}");
  return {std::move(response)};
}

Answer tokenizer_info(const ServedModel& model, const HttpRequest& /*request*/) {
  Json info = {{"bos_token", nullptr},
               {"eos_token", nullptr},
               {"pad_token", nullptr},
               {"chat_template", model.chat.source},
               {"model_max_length", model.engine.info().max_model_len}};
  for (const auto& [key, token] : model.chat.special_tokens) info[key] = token;
  return {json_response(info)};
}

Json error_body(const std::exception& error) {
  const int status = status_of(error);
  const std::map<int, const char*> types = {
      {401, "AuthenticationError"}, {403, "PermissionDeniedError"}, {404, "NotFoundError"},
      {429, "RateLimitError"},      {500, "InternalServerError"},   {501, "NotImplementedError"}};
  const auto* in_field = dynamic_cast<const FieldError*>(&error);
  return {{"error",
           {{"message", error.what()},
            {"type", types.contains(status) ? types.at(status) : "BadRequestError"},
            {"param", in_field != nullptr ? Json(in_field->field()) : Json()},
            {"code", status}}}};
}

}  // namespace chaski::server::openai
