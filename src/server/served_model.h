#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/engine.h"
#include "chat/template.h"
#include "server/http/access.h"
#include "server/memory_budget.h"
#include "server/named_adapters.h"
#include "server/options.h"
#include "server/replicas/replicas.h"
#include "server/response_store.h"

namespace chaski::server {

/// The prompts of one API call, and what its API needs for them, in bytes.
struct Submission {
  std::vector<engine::PreparedRequest> requests;  ///< with one `n`
  engine::Sender sender;
  bool streams = false;
  std::uint64_t echo_bytes = 0;  ///< see Mailbox::Shape
  std::uint64_t held_bytes = 0;  ///< of the API's own records
  std::uint64_t text_bytes = 0;  ///< of the response, or of one piece of a stream
};

/// The characters in one word of a text that a client sends.
inline constexpr std::size_t kMaxWordLength = 1 << 20;

/// What every route works with: one model, and what the server's models share. Routes are given the
/// first, which alone may generate and have adapters.
struct ServedModel {
  std::vector<std::string> names;     ///< at least one
  const std::list<ServedModel>& all;  ///< of this server, this one included
  const ServerOptions& options;
  const Engine& engine;  ///< the first replica
  Replicas& replicas;
  const tokenizer::Tokenizer& tokenizer;
  chat::ChatTemplate chat;
  std::int64_t created;
  NamedAdapters& adapters;
  const Access& access;
  ServerMemory& memory;
  ResponseStore& responses;
  jinja::Dict default_variables;  ///< of the chat template

  const std::string& name() const { return names.front(); }

  /// The server's model that has this name. Refuses any other with 404.
  const ServedModel& named(const std::string& wanted) const;
  /// The server's model that suits the task best, for a request that names none.
  const ServedModel& best_for(model::Task task) const;
  /// Refuses what this model cannot do, and names any model of the server that can.
  void require(model::Task task) const;

  /// Why the server is not healthy, or else empty.
  std::string health_problem() const;

  /// Refuses more replies than one call may ask for.
  void check_reply_count(std::size_t prompts, int choices) const;
  /// Reserves the memory of the requests and their replies, and starts them.
  std::shared_ptr<Ticket> submit(Submission submission) const;

  /// The tokenizer's memory comes out of the budget meanwhile.
  std::vector<TokenId> encode(std::string_view text, bool add_special) const;
  /// Adds the text's size to `reservation` first.
  std::string decode(std::span<const TokenId> tokens, bool skip_special,
                     Reservation& reservation) const;

  /// Refuses a text that is far too long for the context.
  void check_may_fit(std::string_view field, std::string_view text) const;
  /// That check, and then `encode`.
  std::vector<TokenId> encode_prompt(std::string_view field, std::string_view text,
                                     bool add_special) const;

  /// Refuses a prompt that leaves no room for a reply.
  void check_fits(std::string_view field, std::span<const TokenId> prompt) const;
};

}  // namespace chaski::server
