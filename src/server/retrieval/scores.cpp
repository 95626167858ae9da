#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "server/retrieval/pooling_call.h"
#include "server/retrieval/routes.h"

namespace chaski::server::retrieval {
namespace {

constexpr std::uint64_t kResultBytes = 128;  // as text, without a document

/// The first of the names that vLLM has had for a field that the request uses, or else the first.
std::string field_among(openai::Body& body, std::initializer_list<const char*> names) {
  const auto* used =
      std::ranges::find_if(names, [&](const char* name) { return !body.raw(name).is_null(); });
  return used != names.end() ? *used : *names.begin();
}

void add_pairs(std::span<const Text> queries, std::span<const Text> documents, PoolingCall& call) {
  call.prompts().to_score(queries, documents,
                          [&](Request request) { call.add(std::move(request)); });
}

}  // namespace

Answer score(const ServedModel& first, const HttpRequest& http) {
  openai::Body body(first, http, model::Task::Score);
  body.allow_only("encoding_format", "float");
  PoolingCall call(body);
  const std::string asking = field_among(body, {"text_1", "queries", "data_1"});
  const std::vector queries = call.texts_of(asking);
  const std::vector documents =
      call.texts_of(field_among(body, {"text_2", "documents", "items", "data_2"}));
  if (queries.size() != 1 && queries.size() != documents.size()) {
    fail_field(asking, "should have one text, or one for each of the {} others, not {}",
               documents.size(), queries.size());
  }
  add_pairs(queries, documents, call);
  const auto write = [count = documents.size()](std::span<const engine::Vector> results,
                                                HttpResponse& response) {
    response.append(R"(,"data":[)");
    for (int index = 0; const float value : engine::scores_from(results, count)) {
      response.append(fmt::format(R"({}{{"object":"score","index":{},"score":{}}})",
                                  index > 0 ? "," : "", index, value));
      ++index;
    }
    response.append("]");
  };
  return call.start("score-", 0, documents.size() * kResultBytes, write);
}

Answer rerank(const ServedModel& first, const HttpRequest& http) {
  openai::Body body(first, http, model::Task::Score);
  const int top = body.get("top_n", 0);
  if (top < 0) fail_field("top_n", "should be at least 1, or 0 for all, not {}", top);
  PoolingCall call(body);
  const std::vector queries = call.texts_of("query"), documents = call.texts_of("documents");
  if (queries.size() != 1) fail_field("query", "should be one text");
  add_pairs(queries, documents, call);

  std::vector<std::string> echoes;
  std::uint64_t echo_bytes = 0;
  for (const Text& document :
       body.get("return_documents", true) ? std::span(documents) : std::span<const Text>()) {
    echo_bytes += document.text.size();
    body.memory().add(document.text.size());
    echoes.emplace_back(document.text);
  }
  auto write = [top, count = documents.size(), echoes = std::move(echoes)](
                   std::span<const engine::Vector> results, HttpResponse& response) {
    const std::vector scores = engine::scores_from(results, count);
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
    if (top > 0 && top < std::ssize(order)) order.resize(top);
    response.append(R"(,"results":[)");
    for (const int index : order) {
      response.append(fmt::format(R"({}{{"index":{},"relevance_score":{})",
                                  index != order[0] ? "," : "", index, scores[index]));
      if (!echoes.empty()) {
        response.append(R"(,"document":{"text":)");
        response.append_json_string(echoes[index]);
        response.append("}");
      }
      response.append("}");
    }
    response.append("]");
  };
  return call.start("rerank-", echo_bytes, echo_bytes + documents.size() * kResultBytes,
                    std::move(write));
}

}  // namespace chaski::server::retrieval
