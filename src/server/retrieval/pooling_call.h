#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/pooling/prompts.h"
#include "engine/pooling/vectors.h"
#include "server/openai/body.h"

namespace chaski::server::retrieval {

using Text = engine::PoolingPrompts::Text;

/// The texts of one API call, on their way through an embedding model or a reranker.
class PoolingCall {
 public:
  /// Appends the members that hold the results to an open JSON object.
  using Write = std::function<void(std::span<const engine::Vector>, HttpResponse&)>;

  /// Reads the fields that all these routes share. `body` must outlive this.
  explicit PoolingCall(openai::Body& body, std::optional<int> dimensions = {});

  const engine::PoolingPrompts& prompts() const { return prompts_; }

  /// The elements of a field that is a list, or else the field itself. Refuses none and too many.
  std::span<const Json> items_of(const std::string& field) const;
  /// The same for texts, each a string or an object with "text". The tokenizer's memory for them is
  /// reserved meanwhile.
  std::vector<Text> texts_of(const std::string& field);

  void add(Request request);
  /// Starts the requests. `held_bytes` is what `write` holds, and `text_bytes` what it will write.
  Answer start(const std::string& id_prefix, std::uint64_t held_bytes, std::uint64_t text_bytes,
               Write write);

  std::size_t size() const { return requests_.size(); }
  /// Of one result.
  int dimensions() const { return dimensions_; }

 private:
  openai::Body& body_;
  const ServedModel& model_;
  const engine::PoolingPrompts prompts_;
  const int dimensions_;
  Reservation encoding_;
  std::vector<engine::PreparedRequest> requests_;
};

}  // namespace chaski::server::retrieval
