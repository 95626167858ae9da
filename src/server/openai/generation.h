#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/openai/body.h"
#include "server/openai/scores.h"
#include "server/random_name.h"

namespace chaski::server::openai {

/// Runs a request's prompts and writes the response or its chunks. Completions and chat differ only
/// in what a choice holds.
class Generation {
 public:
  struct Names {
    std::string id_prefix, object, chunk_object;
    bool has_prompt_in_choice;  ///< vLLM puts the prompt's ids and scores there, or beside the
                                ///< choices
  };

  Generation(const ServedModel& model, Body& body, Names names);
  virtual ~Generation() = default;

  static Answer start(std::shared_ptr<Generation> generation,
                      std::vector<engine::PreparedRequest> requests);

 protected:
  struct Prompt {
    std::vector<TokenId> tokens;
    std::vector<TokenScore> scores;
  };

  /// What a choice gained: all of it, unless the response streams.
  struct Piece {
    int index;
    const Prompt& prompt;
    int prompt_index;
    const Completion& added;
    bool is_first;
  };

  /// Adds to `choice`, which has its index and its reasons. Returns whether there is any news.
  virtual bool write_choice(const Piece& piece, Json& choice) = 0;
  /// Appends the value of the choice's `logprobs`.
  virtual void append_scores(const Piece& piece, HttpResponse& response) = 0;
  /// The text that the first piece of a reply to that prompt echoes, with any scores.
  virtual std::uint64_t echo_bytes(int prompt_index, std::size_t prompt_size) const = 0;
  /// A choice that a stream sends before each one's first piece, or null.
  virtual Json opening(int /*index*/) const { return nullptr; }

  bool streams() const { return streams_; }
  const ScoreWriter& scores() const { return scores_; }

 private:
  void plan_text(Submission& submission) const;
  bool proceed(Mailbox::Mail mail, HttpResponse& response);
  void append_whole(std::span<const Event> events, HttpResponse& response);
  void append_chunks(const Event& event, HttpResponse& response);
  Piece begin_piece(const Event& event);
  /// Nothing if a stream has no news to send.
  std::optional<Json> choice_for(const Piece& piece);
  void append_choice(const Piece& piece, const Json& choice, HttpResponse& response);
  /// Appends the members that have the prompt's ids and scores, if they were asked for.
  void append_prompt(const Prompt& prompt, HttpResponse& response) const;
  /// The members of a response or a chunk but its choices.
  Json envelope() const;
  Json chunk_envelope() const;
  Json usage() const;

  const ServedModel& model_;
  const engine::Sender sender_;
  const Names names_;
  const std::string id_;
  const std::string model_name_;
  const std::int64_t created_;
  const ScoreWriter scores_;
  const bool streams_;
  const bool returns_ids_;
  const std::optional<int> prompt_logprobs_;
  bool ends_with_usage_ = false;
  bool always_has_usage_ = false;

  std::vector<Prompt> prompts_;
  int choices_ = 1;
  std::vector<bool> has_begun_;
  std::size_t reply_tokens_ = 0;
  std::size_t cached_tokens_ = 0;
};

}  // namespace chaski::server::openai
