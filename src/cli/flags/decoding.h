#pragma once

#include "chaski/request.h"
#include "cli/command_line.h"

namespace chaski::cli {

/// The flags for beam search and structured output.
class DecodingFlags {
 public:
  void declare(Flags& flags);
  /// `is_shaped` says whether any flag asks for sampling, which a beam search does not do.
  void apply(SamplingParams& sampling, bool is_shaped) const;

 private:
  int beam_width_ = 1;
  std::optional<float> length_penalty_;
  std::string early_stopping_;
  std::string schema_, schema_file_, regex_;
  std::vector<std::string> choices_;
};

}  // namespace chaski::cli
