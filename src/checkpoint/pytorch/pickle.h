#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "base/system/mapped_file.h"

namespace chaski::checkpoint {

/// What a Python pickle describes. Its calls are written down, and never made.
class Pickle {
 public:
  struct Node {
    enum class Kind { Other, Integer, String, Name, Container, Call, PersistentId };

    Kind kind = Kind::Other;
    std::int64_t integer = 0;
    std::string text;  ///< a string, or a name such as "torch.FloatStorage", also of what is called
    const Node* arguments = nullptr;  ///< of a call, or the persistent id
    std::vector<const Node*> items;   ///< a dict has each key and then its value
  };

  /// Reads from `bytes`, a part of `file`, and refuses a pickle with a name that is not `allowed`.
  Pickle(const MappedFile& file, std::span<const std::byte> bytes,
         const std::function<bool(std::string_view)>& allowed);

  /// Nodes may form cycles.
  const Node& root() const { return *root_; }
  /// The bytes that follow the pickle.
  std::span<const std::byte> rest() const { return rest_; }

 private:
  class Reader;

  std::deque<Node> nodes_;
  const Node* root_ = nullptr;
  std::span<const std::byte> rest_;
};

}  // namespace chaski::checkpoint
