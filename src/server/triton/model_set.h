#pragma once

#include <list>
#include <mutex>

#include "server/served_model.h"
#include "server/triton/signatures.h"
#include "server/workers.h"

namespace chaski::server::triton {

/// One model, presented as the five of the TensorRT-LLM back end.
class ModelSet final : public Service {
 public:
  ModelSet(const ServedModel& model, Workers& workers) : model_(model), workers_(workers) {}

  bool has_key(std::string_view authorization) const override {
    return model_.access.has_key(authorization);
  }
  std::shared_ptr<Reservation> reserve_body(std::uint64_t bytes) override;
  std::shared_ptr<Reservation> reserve(std::uint64_t bytes) override;
  void post(std::uint64_t bytes, std::function<void()> job) override {
    workers_.post(bytes, std::move(job));
  }

  bool is_healthy() const override { return model_.health_problem().empty(); }
  const std::vector<Signature>& signatures() const override { return signatures_; }
  const Signature& signature(const std::string& model, const std::string& version) const override;
  std::unique_ptr<Inference> start(const InferRequest& request) override;

 private:
  struct Stoppable {
    std::string id;
    engine::Sender sender;
    std::weak_ptr<Ticket> ticket;
  };

  void stop(const InferRequest& request);

  const ServedModel& model_;
  Workers& workers_;
  const std::vector<Signature> signatures_ = all_signatures();
  std::mutex mutex_;
  std::list<Stoppable> stoppable_;
};

}  // namespace chaski::server::triton
