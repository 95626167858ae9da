#include "server/triton/model_set.h"

#include "base/error.h"
#include "server/refusal.h"
#include "server/triton/generation.h"
#include "server/triton/processing.h"

namespace chaski::server::triton {
namespace {

class Finished final : public Inference {
 public:
  explicit Finished(const InferRequest& request, std::vector<Tensor> outputs = {})
      : memory_(request.memory) {
    const std::vector<std::string>& wanted = request.outputs;
    for (const std::string& name : wanted)
      outputs_.push_back(std::move(*std::ranges::find(outputs, name, &Tensor::name)));
    if (wanted.empty()) outputs_ = std::move(outputs);
  }

  std::vector<InferResponse> take() override {
    std::vector<InferResponse> responses;
    responses.push_back({std::move(outputs_)});
    return responses;
  }

 private:
  std::shared_ptr<Reservation> memory_;
  std::vector<Tensor> outputs_;
};

std::shared_ptr<Reservation> reserved(MemoryBudget& budget, std::uint64_t bytes) {
  auto reservation = std::make_shared<Reservation>(budget);
  reservation->cover(bytes);
  return reservation;
}

}  // namespace

std::shared_ptr<Reservation> ModelSet::reserve_body(std::uint64_t bytes) {
  return reserved(model_.memory.bodies, bytes);
}

std::shared_ptr<Reservation> ModelSet::reserve(std::uint64_t bytes) {
  return reserved(model_.memory.requests, bytes);
}

const Signature& ModelSet::signature(const std::string& model, const std::string& version) const {
  const auto found = std::ranges::find(signatures_, model, &Signature::name);
  if (found == signatures_.end()) {
    throw Refusal(
        404,
        fmt::format("Request for unknown model: '{:.100}' is not found; try 'ensemble'", model));
  }
  if (!version.empty() && version != kModelVersion) {
    throw Refusal(404, fmt::format("Request for unknown model: '{}' version {:.20} is not found",
                                   model, version));
  }
  return *found;
}

std::unique_ptr<Inference> ModelSet::start(const InferRequest& request) {
  if (request.id.size() > kMaxRequestIdBytes)
    fail_field("id", "has more than {} bytes", kMaxRequestIdBytes);
  const Inputs inputs(signature(request.model, request.version), request);
  if (request.model == "preprocessing")
    return std::make_unique<Finished>(request, preprocess(model_, inputs, *request.memory));
  if (request.model == "postprocessing")
    return std::make_unique<Finished>(request, postprocess(model_, inputs, *request.memory));
  if (inputs.flag("stop")) {
    stop(request);
    return std::make_unique<Finished>(InferRequest{.memory = request.memory});
  }
  model_.require(model::Task::Generate);
  auto generation = std::make_unique<Generation>(model_, request, inputs);
  // Held while it starts, so that a stop that comes meanwhile finds it.
  const bool is_stoppable = request.model == "tensorrt_llm" && !request.id.empty();
  const auto lock = is_stoppable ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
  generation->start();
  if (is_stoppable) {
    std::erase_if(stoppable_, [](const Stoppable& entry) { return entry.ticket.expired(); });
    stoppable_.push_back({request.id, model_.access.sender(request.authorization, request.peer),
                          generation->ticket()});
  }
  return generation;
}

/// The back end's sample client gives every request the id "1", so a connection's own come
/// first. Requests that were sent with another bearer token are never stopped.
void ModelSet::stop(const InferRequest& request) {
  if (request.id.empty()) fail_field("id", "should name the request to stop");
  std::vector<std::shared_ptr<Ticket>> own;
  std::vector<std::shared_ptr<Ticket>> others;
  const engine::Sender asker = model_.access.sender(request.authorization, request.peer);
  const std::lock_guard lock(mutex_);
  for (const auto& [id, sender, ticket] : stoppable_) {
    if (id != request.id || sender.cache_scope != asker.cache_scope) continue;
    if (auto running = ticket.lock()) {
      (sender.connection == asker.connection ? own : others).push_back(std::move(running));
    }
  }
  if (own.empty() && others.size() > 1)
    fail_field("id", "is that of several requests of other connections");
  for (const auto& ticket : own.empty() ? others : own) ticket->cancel();
}

}  // namespace chaski::server::triton
