#include "engine/pooling/prompts.h"
#include "engine/pooling/vectors.h"
#include "model/model.h"

// The C++ library's functions for embedding models and rerankers.
namespace chaski {

std::vector<std::vector<float>> Engine::embed(std::span<const std::string> texts,
                                              const PoolingOptions& options) {
  model().require(model::Task::Embed);
  const engine::PoolingPrompts prompts(*this, options);
  std::vector<Request> requests;
  for (const auto& text : engine::named_texts("texts", texts))
    requests.push_back(prompts.to_embed(text));
  return engine::pool_all(*this, std::move(requests));
}

std::vector<float> Engine::score(const std::string& query, std::span<const std::string> documents,
                                 const PoolingOptions& options) {
  const engine::PoolingPrompts::Text asked{"query", query};
  std::vector<Request> requests;
  engine::PoolingPrompts(*this, options)
      .to_score({&asked, 1}, engine::named_texts("documents", documents),
                [&](Request request) { requests.push_back(std::move(request)); });
  return engine::scores_from(engine::pool_all(*this, std::move(requests)), documents.size());
}

}  // namespace chaski
