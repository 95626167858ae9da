#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "chaski/structured_output.h"
#include "grammar/matcher.h"
#include "tokenizer/tokenizer.h"

namespace chaski::grammar {

/// Makes the matchers for one vocabulary, and keeps the latest. Any thread may call it, and none
/// waits for another's grammar.
class Compiler {
 public:
  /// A mask has a bit for each of `vocabulary` tokens, which a model may have more of than its
  /// tokenizer.
  Compiler(std::shared_ptr<const tokenizer::Tokenizer> tokenizer, int vocabulary)
      : tokenizer_(std::move(tokenizer)), vocabulary_(vocabulary) {}
  ~Compiler() { budget_->forget_all(); }

  /// Bounds the memory of all matchers together, whether kept, in use or being compiled. The index
  /// of the vocabulary is apart.
  void limit_bytes(std::uint64_t bytes) { budget_->set_limit(bytes); }
  std::uint64_t bytes() const { return budget_->bytes(); }

  /// Null for a format that allows anything. Refuses with a FieldError.
  std::shared_ptr<Matcher> matcher_for(const StructuredOutput& format);

  /// The first call makes it. A server calls it at the start, so that no request waits for that.
  std::shared_ptr<const TokenIndex> index();

 private:
  std::shared_ptr<Matcher> find_or_compile(const StructuredOutput& format, bool follows_parameters);

  const std::shared_ptr<const tokenizer::Tokenizer> tokenizer_;
  const int vocabulary_;
  std::once_flag indexed_;
  std::shared_ptr<const TokenIndex> index_;
  const std::shared_ptr<Budget> budget_ = std::make_shared<Budget>();
};

}  // namespace chaski::grammar
