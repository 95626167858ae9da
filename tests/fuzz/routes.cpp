#include "fuzz/routes.h"

#include <future>

#include "base/error.h"
#include "server/router.h"
#include "server/triton/model_set.h"
#include "support/tiny_model.h"

namespace chaski::testing {
namespace {

struct Served {
  const server::ServerOptions options{
      .served_model_name = {"m"}, .embed_token_ids = true, .max_queued_requests = 16};
  const model::Model model = tiny_model();
  server::ServerMemory memory{64 << 20};
  const server::Access access{options, true};
  server::NamedAdapters adapters{options, model};
  server::Replicas replicas{
      model,
      {.device = "cpu", .threads = 1, .max_model_len = 48, .num_gpu_blocks_override = 32},
      {},
      options.max_queued_requests,
      std::abort};
  const EngineOptions small{.device = "cpu", .threads = 1, .max_model_len = 48};
  server::Replicas embedder{
      tiny_encoder(model::Task::Embed), small, {}, options.max_queued_requests, std::abort};
  server::Replicas reranker{
      tiny_encoder(model::Task::Score), small, {}, options.max_queued_requests, std::abort};
  server::ResponseStore responses{memory.requests};
  std::list<server::ServedModel> all;
  const server::ServedModel& served = add("m", replicas);
  server::Workers workers;
  server::triton::ModelSet triton{served, workers};
  const server::Router router{served, triton};

  Served() {
    add("embed", embedder);
    add("rank", reranker);
  }

  const server::ServedModel& add(const std::string& name, server::Replicas& own) {
    return all.emplace_back(
        server::ServedModel{{name},
                            all,
                            options,
                            own.first(),
                            own,
                            *model.tokenizer,
                            {"fuzz", std::string(*chat::built_in_chat_format("chatml"))},
                            0,
                            adapters,
                            access,
                            memory,
                            responses});
  }
};

}  // namespace

void exercise(server::HttpRequest request) {
  static Served served;
  request.memory = std::make_shared<server::Reservation>(served.memory.requests);
  server::Answer answer = served.router.answer(request);
  for (bool is_whole = !answer.ticket; !is_whole; is_whole = answer.proceed(answer.response)) {
    const auto ready = std::make_shared<std::promise<void>>();
    answer.ticket->mailbox().on_ready([ready] { ready->set_value(); });
    ready->get_future().wait();
    answer.response.body.clear();
  }
  ensure(answer.response.status != 500, answer.response.body);
}

}  // namespace chaski::testing
