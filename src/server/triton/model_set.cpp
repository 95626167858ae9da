#include "server/triton/model_set.h"

#include "base/error.h"
#include "server/refusal.h"
#include "server/triton/generation.h"
#include "server/triton/processing.h"

namespace chaski::server::triton {
namespace {

class Finished final : public Inference {
 public:
  explicit Finished(std::vector<Tensor> outputs = {}, const std::vector<std::string>& wanted = {}) {
    for (const std::string& name : wanted)
      outputs_.push_back(*std::ranges::find(outputs, name, &Tensor::name));
    if (wanted.empty()) outputs_ = std::move(outputs);
  }

  std::vector<InferResponse> take() override { return {{std::move(outputs_)}}; }

 private:
  std::vector<Tensor> outputs_;
};

}  // namespace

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
  const Inputs inputs(signature(request.model, request.version), request);
  if (request.model == "preprocessing")
    return std::make_unique<Finished>(preprocess(model_, inputs), request.outputs);
  if (request.model == "postprocessing")
    return std::make_unique<Finished>(postprocess(model_, inputs), request.outputs);
  if (inputs.flag("stop")) {
    stop(request);
    return std::make_unique<Finished>();
  }
  // Held while it starts, so that a stop that comes meanwhile finds it.
  const bool is_stoppable = request.model == "tensorrt_llm" && !request.id.empty();
  const auto lock = is_stoppable ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
  auto generation = std::make_unique<Generation>(model_, request, inputs);
  if (is_stoppable) {
    std::erase_if(stoppable_, [](const Stoppable& entry) { return entry.ticket.expired(); });
    stoppable_.push_back({request.id, request.peer, generation->ticket()});
  }
  return generation;
}

/// The back end's sample client gives every request the id "1", so a client's own come first.
void ModelSet::stop(const InferRequest& request) {
  if (request.id.empty()) fail_field("id", "should name the request to stop");
  std::vector<std::shared_ptr<Ticket>> own;
  std::vector<std::shared_ptr<Ticket>> others;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, peer, ticket] : stoppable_) {
    if (auto running = ticket.lock(); running && id == request.id) {
      (peer == request.peer ? own : others).push_back(std::move(running));
    }
  }
  if (own.empty() && others.size() > 1)
    fail_field("id", "is that of several requests of other connections");
  for (const auto& ticket : own.empty() ? others : own) ticket->cancel();
}

}  // namespace chaski::server::triton
