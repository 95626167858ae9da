#pragma once

#include <string>

#include "server/openai/conversation.h"

// Reads a request to OpenAI's Responses API.
namespace chaski::server::agents {

struct ResponsesInput {
  openai::ChatRequest chat;
  /// If the response is to be stored, a JSON list of all its items, the earlier responses' too.
  std::string items;
};

ResponsesInput read_responses_input(const ServedModel& model, openai::Body& body);

/// Refuses with 404 if the sender has no such response.
std::shared_ptr<const ResponseStore::Stored> stored_response(const ServedModel& model,
                                                             const engine::Sender& sender,
                                                             const std::string& id);

/// An item's id holds its response's, so that a reference to it can be found.
std::string item_id(std::string_view kind, std::string_view response_id, std::size_t index);

inline constexpr std::string_view kResponsePrefix = "resp_";

}  // namespace chaski::server::agents
