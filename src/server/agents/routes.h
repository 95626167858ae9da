#pragma once

#include <exception>

#include "server/http/http.h"
#include "server/served_model.h"

// OpenAI's Responses API and Anthropic's Messages API.
namespace chaski::server::agents {

Answer create_response(const ServedModel& model, const HttpRequest& http);
Answer get_response(const ServedModel& model, const HttpRequest& http);
Answer delete_response(const ServedModel& model, const HttpRequest& http);

Answer create_message(const ServedModel& model, const HttpRequest& http);
Answer count_message_tokens(const ServedModel& model, const HttpRequest& http);

Json anthropic_error_body(const std::exception& error);

}  // namespace chaski::server::agents
