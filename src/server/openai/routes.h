#pragma once

#include <exception>

#include "server/http/http.h"
#include "server/served_model.h"

namespace chaski::server::openai {

Answer completions(const ServedModel& model, const HttpRequest& http);
Answer chat_completions(const ServedModel& model, const HttpRequest& http);

Answer models(const ServedModel& model, const HttpRequest& request);
Answer load_adapter(const ServedModel& model, const HttpRequest& request);
Answer unload_adapter(const ServedModel& model, const HttpRequest& request);
Answer tokenize(const ServedModel& first, const HttpRequest& request);
Answer detokenize(const ServedModel& first, const HttpRequest& request);
Answer tokenizer_info(const ServedModel& model, const HttpRequest& request);

Json error_body(const std::exception& error);

}  // namespace chaski::server::openai
