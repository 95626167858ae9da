#pragma once

#include <map>
#include <string>
#include <string_view>

#include "chaski/options.h"
#include "cli/command_line.h"

namespace chaski::cli {

/// vLLM's engine flags that have no field of their own. Each that changes nothing gets a line that
/// says why.
class VllmFlags {
 public:
  void declare(Flags& flags);
  void apply(EngineOptions& options) const;

 private:
  struct Given {
    bool is_on = false;
    std::string value;
  };

  std::map<std::string_view, Given> inert_;
  std::string speculative_config_;
  int pipeline_parallel_size_ = 1;
};

}  // namespace chaski::cli
