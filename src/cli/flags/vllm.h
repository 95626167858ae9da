#pragma once

#include <map>
#include <string>

#include "cli/command_line.h"

namespace chaski::cli {

/// vLLM's engine flags that mean nothing here. Each that is given gets a line that says why.
class VllmFlags {
 public:
  void declare(Flags& flags);
  void report() const;

 private:
  std::map<std::string, bool> switches_;
  std::map<std::string, std::string> values_;
  int pipeline_parallel_size_ = 1;
};

}  // namespace chaski::cli
