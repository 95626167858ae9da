#pragma once

#include <string>
#include <vector>

#include "server/served_model.h"
#include "server/triton/inputs.h"

namespace chaski::server::triton {

/// A request to one of the models that generate.
class Generation final : public Inference {
 public:
  Generation(const ServedModel& model, const InferRequest& request, const Inputs& inputs);

  /// Submits what the constructor prepared.
  void start() { ticket_ = model_.submit(std::move(submission_)); }

  std::shared_ptr<Ticket> ticket() const override { return ticket_; }
  void on_ready(const std::function<void()>& wake) override { ticket_->mailbox().on_ready(wake); }
  std::uint64_t ready_bytes() const override { return ticket_->mailbox().ready_bytes(); }
  std::vector<InferResponse> take() override;

 private:
  struct Row {
    std::vector<TokenId> prompt;
    std::string text;
    std::vector<TokenScore> scores;  ///< of the prompt, until their logits are sent
    bool has_all_logits = false;
  };

  bool wants(std::string_view output) const;
  void ask_for_scores(Request& request) const;
  /// Sets what the responses take of the submission's memory.
  void plan_responses(const InferRequest& request);
  /// Keeps the prompt's logits, and takes the end token off the reply.
  void absorb(Event& event);
  InferResponse respond(std::span<const Event> events);
  Tensor output(const std::string& name, std::span<const Event> events);
  Tensor logits(const std::string& name, std::span<const Event> events);

  const ServedModel& model_;
  const bool takes_text_;
  const bool streams_;
  const bool repeats_prompt_;
  std::vector<std::string> outputs_;
  std::vector<Row> rows_;
  int choices_;
  TokenId padding_;
  std::vector<float> total_logprobs_;  ///< for each reply
  Submission submission_;
  std::shared_ptr<Ticket> ticket_;
};

}  // namespace chaski::server::triton
