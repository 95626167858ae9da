#pragma once

#include <vector>

#include "chaski/request.h"

namespace chaski::cli {

/// Prints the replies to a batch in the order of its prompts, each as early as that order allows.
class ReplyPrinter {
 public:
  /// The requests have one `n`, and must outlive this.
  ReplyPrinter(const std::vector<Request>& requests, bool as_json);

  void add(std::size_t request, int choice, Completion added);

  const std::vector<Completion>& replies() const { return replies_; }

 private:
  void print_text();
  void print_json();

  const std::vector<Request>& requests_;
  bool as_json_;
  int choices_;
  std::vector<Completion> replies_;
  std::size_t current_ = 0;  ///< the first reply that is not all printed
  bool has_heading_ = false;
};

}  // namespace chaski::cli
