#pragma once

#include "server/http/http.h"
#include "server/served_model.h"

// OpenAI's embeddings, and vLLM's routes for rerankers, which Cohere's and Jina's clients also
// call.
namespace chaski::server::retrieval {

Answer embeddings(const ServedModel& first, const HttpRequest& http);
Answer score(const ServedModel& first, const HttpRequest& http);
Answer rerank(const ServedModel& first, const HttpRequest& http);

}  // namespace chaski::server::retrieval
