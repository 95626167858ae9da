#include "tokenizer/pre_tokenizer.h"

#include "tokenizer/byte_spelling.h"

namespace chaski::tokenizer {
namespace {

bool joins(Split::Behavior behavior, bool left_is_match, bool right_is_match) {
  switch (behavior) {
    case Split::Behavior::Contiguous:
      return left_is_match == right_is_match;
    case Split::Behavior::MergedWithPrevious:
      return !left_is_match && right_is_match;
    case Split::Behavior::MergedWithNext:
      return left_is_match && !right_is_match;
    default:
      return false;
  }
}

/// Takes each piece through all the steps before the next is cut, so no list of pieces is kept.
class Pipeline {
 public:
  Pipeline(const std::vector<PreTokenizer::Step>& steps, const PreTokenizer::Visit& visit)
      : steps_(steps), visit_(visit) {}

  void feed(std::size_t step, std::string_view piece, bool at_start) {
    if (piece.empty()) return;
    if (step == steps_.size()) return visit_(piece);
    std::visit([&](const auto& kind) { apply(kind, step + 1, piece, at_start); }, steps_[step]);
  }

 private:
  void apply(const Split& split, std::size_t next, std::string_view piece, bool at_start) {
    std::string_view held = piece.substr(0, 0);
    bool held_ends_in_match = false;
    const auto release = [&] { feed(next, held, at_start && held.data() == piece.data()); };
    split.pattern.partition(piece, [&](std::string_view part, bool found) {
      const bool is_match = found != split.invert;
      if (is_match && split.behavior == Split::Behavior::Removed) return;
      if (joins(split.behavior, held_ends_in_match, is_match)) {
        held = {held.data(), held.size() + part.size()};
      } else {
        release();
        held = part;
      }
      held_ends_in_match = is_match;
    });
    release();
  }

  void apply(const text::Replace& step, std::size_t next, std::string_view piece, bool at_start) {
    feed(next, step.pattern.replace(piece, step.replacement), at_start);
  }

  void apply(const EnsurePrefix& step, std::size_t next, std::string_view piece, bool at_start) {
    if (piece.starts_with(step.prefix) || (step.only_at_start && !at_start)) {
      return feed(next, piece, at_start);
    }
    feed(next, step.prefix + std::string(piece), at_start);
  }

  void apply(ToByteLevel /*step*/, std::size_t next, std::string_view piece, bool at_start) {
    std::string spelling;
    append_byte_level(piece, spelling);
    feed(next, spelling, at_start);
  }

  const std::vector<PreTokenizer::Step>& steps_;
  const PreTokenizer::Visit& visit_;
};

}  // namespace

void PreTokenizer::for_each_word(std::string_view text, bool at_start, const Visit& visit) const {
  Pipeline(steps, visit).feed(0, text, at_start);
}

}  // namespace chaski::tokenizer
