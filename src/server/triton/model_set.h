#pragma once

#include <list>
#include <mutex>

#include "server/served_model.h"
#include "server/triton/signatures.h"

namespace chaski::server::triton {

/// One model, presented as the five of the TensorRT-LLM back end.
class ModelSet final : public Service {
 public:
  explicit ModelSet(const ServedModel& model) : model_(model) {}

  bool admits(std::string_view authorization) const override {
    return model_.admits(authorization);
  }
  bool is_healthy() const override { return model_.engine.fault().empty(); }
  const std::vector<Signature>& signatures() const override { return signatures_; }
  const Signature& signature(const std::string& model, const std::string& version) const override;
  std::unique_ptr<Inference> start(const InferRequest& request) override;

 private:
  struct Stoppable {
    std::string id, peer;
    std::weak_ptr<Ticket> ticket;
  };

  void stop(const InferRequest& request);

  const ServedModel& model_;
  const std::vector<Signature> signatures_ = all_signatures();
  std::mutex mutex_;
  std::list<Stoppable> stoppable_;
};

}  // namespace chaski::server::triton
