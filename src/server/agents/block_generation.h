#pragma once

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "reply/parser.h"
#include "server/openai/conversation.h"

namespace chaski::server::agents {

/// Runs one reply, and gathers its events into blocks. The Responses and Messages APIs differ only
/// in how they write those.
class BlockGeneration {
 public:
  /// `request` is complete but for being prepared.
  BlockGeneration(const ServedModel& model, openai::Body& body, const Request& request);
  virtual ~BlockGeneration() = default;

  static Answer start(std::shared_ptr<BlockGeneration> generation, Request request);

 protected:
  struct Block {
    reply::Event::Kind kind;  ///< any but Arguments
    std::string text;         ///< or a call's arguments
    std::string name, call_id;
  };

  enum class Ending { Turn, Calls, StopString, Length };

  struct Outcome {
    std::size_t prompt_tokens = 0, cached_tokens = 0, reply_tokens = 0;
    Ending ending = Ending::Turn;
    std::string stop_string;
  };

  /// Only a stream gets these four. The last three are about the last block.
  virtual void write_start(HttpResponse& response) = 0;
  virtual void write_opening(HttpResponse& response) = 0;
  virtual void write_piece(const std::string& text, HttpResponse& response) = 0;
  virtual void write_closing(HttpResponse& response) = 0;
  /// The whole response, or the last events of a stream.
  virtual void write_end(HttpResponse& response) = 0;
  /// The last events of a stream whose reply failed.
  virtual void write_failure(const std::exception& error, HttpResponse& response) = 0;
  /// What it holds of the request, and writes out again.
  virtual std::size_t echo_bytes() const { return 0; }

  const ServedModel& model() const { return model_; }
  const std::string& model_name() const { return model_name_; }
  const engine::Sender& sender() const { return sender_; }
  bool streams() const { return streams_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  const Outcome& outcome() const { return outcome_; }
  void hide_reasoning() { shows_reasoning_ = false; }

 private:
  bool proceed(const Mailbox::Mail& mail, HttpResponse& response);
  void add(const reply::Event& event, HttpResponse& response);
  void note_ending(const Completion& last);

  const ServedModel& model_;
  const std::string model_name_;
  const engine::Sender sender_;
  const bool streams_;
  bool shows_reasoning_ = true, has_started_ = false;
  reply::Parser parser_;
  std::vector<Block> blocks_;
  Outcome outcome_;
};

/// An event of a stream, under the name that its `type` has.
std::string named_event(const Json& data);

}  // namespace chaski::server::agents
