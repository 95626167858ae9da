#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>

#include <boost/core/demangle.hpp>

#include "backend/cuda/attention/attention_args.h"
#include "backend/cuda/experts/expert_args.h"
#include "backend/cuda/matmul/matmul_args.h"
#include "backend/cuda/state/state_args.h"
#include "parallel/group.h"

namespace chaski::backend::cuda {

using Operation =
    std::variant<Embed, EmbedTiles, KeepRows, DrawWeights, RoundWeights, Unpack, Gather, RoundRows,
                 Fingerprint, Normalize, NormalizeHeads, Finish, FewTokenMatmul, TileMatmul, Shrink,
                 Expand, CopyBlocks, RopeAndCache, Attend, JoinSplits, AllReduce, AllGather,
                 JoinColumns, Sample, MapColumns, RouterLogits, ChooseExperts, SortPairs,
                 GatherPairs, MixPairs, RunDeltaNet, DelayRows>;

/// The name of the operation's record, such as "TileMatmul".
inline std::string kernel_name(const Operation& operation) {
  const std::string whole = std::visit(
      [](const auto& arguments) { return boost::core::demangle(typeid(arguments).name()); },
      operation);
  return whole.substr(whole.rfind(':') + 1);
}
inline constexpr std::string_view kLibraryMatmul = "cuBLASLt";

struct Card {
  std::string name;
  int multiprocessors;
  int capability;  ///< 90 for 9.0
  int count_on_host = 1;

  bool multiplies_fp8() const { return capability >= 89; }
};

/// Freeing waits for the queue.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// A point in the queue.
struct Marker {
  virtual ~Marker() = default;
  virtual void wait() const = 0;
  /// Waits for this one.
  virtual double seconds_since(const Marker& earlier) const = 0;
};

struct Graph {
  virtual ~Graph() = default;
  virtual void launch() const = 0;
};

/// One card and its one queue of work: all that libchaski_cuda.so offers. A fault of the card is a
/// DeviceError, which may come from any later call.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual const Card& card() const = 0;
  virtual std::uint64_t free_memory() const = 0;
  /// Throws an Error if there is no room.
  virtual Memory allocate(std::size_t bytes) = 0;
  /// Memory of the host that copies can use while the host goes on.
  virtual Memory allocate_pinned(std::size_t bytes) = 0;

  /// Each rank calls it before the first AllReduce or AllGather, and waits there for the others.
  virtual void join(parallel::Group& group) = 0;

  // These only queue their work.
  virtual void clear(std::byte* target, std::size_t bytes) = 0;
  virtual void copy(void* target, const void* source, std::size_t bytes) = 0;
  virtual void launch(const Operation& operation) = 0;
  virtual void multiply(const DenseMatmul& matmul, int algorithm) = 0;
  virtual std::unique_ptr<Marker> mark() = 0;

  /// How many the library offers for these sizes, likeliest first. It may offer none.
  virtual int count_algorithms(const DenseMatmul& matmul) = 0;
  /// How many blocks of the operation's kernel fit on one multiprocessor.
  virtual int resident_blocks(const Operation& operation) = 0;

  /// The launches and matmuls of `work` go into a graph instead of the queue. Null if that fails,
  /// as it does when another thread of the process waits for the whole card meanwhile.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;
};

/// The module's `chaski_open_gpu`. Null if the driver sees no card. An index past the last card
/// gives the last.
using OpenGpu = Gpu* (*)(int index);

}  // namespace chaski::backend::cuda
