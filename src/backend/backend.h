#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/step.h"
#include "base/progress.h"
#include "chaski/options.h"
#include "model/lora/adapter.h"
#include "model/model.h"
#include "parallel/group.h"

namespace chaski::backend {

// What a back end keeps on its device. Each is of use only to the back end that made it.
struct Matrix {
  virtual ~Matrix() = default;
};
struct Norm {
  virtual ~Norm() = default;
};
/// A row of floats for each row of a step.
struct Activations {
  virtual ~Activations() = default;
};

/// The residual stream adds up every layer, so it needs more range and digits than the rest.
enum class Role { Residual, Operand };

/// The sizes at which a device is at its best, for the user who names none.
struct BatchLimits {
  int rows;
  int sequences;
};

/// The most that a step will ask for.
struct StepLimits {
  int rows;
  int block_size;
  int adapters = 0;  ///< slots
  int adapter_rank = 0;
};

/// The best that the device does in a loop that does nothing else.
struct DeviceLimits {
  double bytes_per_second;
  double operations_per_second;
  std::string arithmetic;  ///< the kind that the model's matmuls use, such as "int8"
  double attention_operations_per_second = 0;
};

/// Where a process stands among others.
struct RankPlacement {
  parallel::Group* group = nullptr;  ///< the ranks that share its model, which outlive the back end
  int place_on_host = 0;
  int ranks_on_host = 1;
  std::uint64_t max_host_memory = std::numeric_limits<std::uint64_t>::max();
};

/// One device, set up for one model. Operations run in the order of their calls; between `begin`
/// and `end`, none has to have finished when its call returns.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string description() const = 0;
  virtual BatchLimits advice() const = 0;
  /// Whether the device works on while the host prepares the next step.
  virtual bool is_asynchronous() const = 0;
  virtual std::uint64_t available_memory() const = 0;
  /// The most that `reserve` and the activations will take.
  virtual std::uint64_t working_bytes(const StepLimits& limits) const = 0;
  /// What of that takes memory while no step has more than `outputs` rows of logits.
  virtual std::uint64_t touched_bytes(const StepLimits& limits, int /*outputs*/) const {
    return working_bytes(limits);
  }
  virtual std::uint64_t cache_bytes_per_token() const = 0;
  virtual DeviceLimits measure_limits() = 0;

  /// Whether it can read weights from their files as it goes, which is slow.
  virtual bool can_leave_weights() const { return false; }
  /// If so: `load` leaves in their files the matrices that do not fit in `bytes`.
  virtual void limit_weights(std::uint64_t /*bytes*/) {}

  virtual void reserve(const StepLimits& limits, int cache_blocks) = 0;
  virtual std::unique_ptr<Activations> allocate(int columns, Role role) = 0;
  virtual std::unique_ptr<Matrix> load(const ops::LinearWeights& linear, Progress& progress) = 0;
  virtual std::unique_ptr<Norm> load(const ops::NormWeights& norm) = 0;
  /// Takes the place of the slot's adapter, once the steps before have run.
  virtual void load(int slot, const model::Adapter& adapter) = 0;

  /// `step` must last until `end`.
  virtual void begin(const Step& step) = 0;
  /// Says that the next operation makes the input of `weights`, so that it can round it for them.
  virtual void prepare_for(const Matrix& /*weights*/) {}
  /// Gives zeros for the tokens of other ranks.
  virtual void embed(const Matrix& table, Activations& out) = 0;
  virtual void norm(const Activations& in, const Norm& weights, Activations& out) = 0;
  /// Adds the normalised rows to `residual`.
  virtual void add_norm(const Activations& in, const Norm& weights, Activations& residual) = 0;
  virtual void linear(const Activations& in, const Matrix& weights, Activations& out) = 0;
  /// Adds the matmul to `residual`.
  virtual void add_linear(const Activations& in, const Matrix& weights, Activations& residual) = 0;
  virtual void add(const Activations& in, Activations& residual) = 0;
  /// Leaves each rank with the sum of all ranks' rows.
  virtual void sum_over_ranks(Activations& rows) = 0;
  /// activation(gate in) × (up in), or activation(up in) if `gate` is null.
  virtual void activated_linear(const Activations& in, const Matrix* gate, const Matrix& up,
                                Activations& out) = 0;
  /// The same for matmuls that are made already. The result replaces `up`.
  virtual void activate(const Activations* gate, Activations& up) = 0;
  /// Adds to each row of `out` what its adapter, if it has one, makes of that row of `in`.
  virtual void add_low_rank(const Activations& in, int layer, model::Adapted matmul,
                            Activations& out) = 0;
  /// Normalises each head of the queries and keys by itself.
  virtual void norm_heads(const Norm& query, const Norm& key, Activations& qkv) = 0;
  /// Turns queries and keys by their positions, and writes keys and values to the cache. After it,
  /// `qkv` is of use only to `attend`.
  virtual void rope_and_cache(int layer, Activations& qkv) = 0;
  virtual void attend(int layer, const Activations& qkv, Activations& out) = 0;
  /// Drops the rows that have no output from these two. Later operations see only the rest.
  virtual void keep_output_rows(Activations& first, Activations& second) = 0;
  /// Makes the logits, with those of the other ranks, and does what the step's outputs ask.
  virtual void sample(const Activations& in, const Matrix& head) = 0;
  virtual void end() = 0;

  // For calibration: the step's rows, one after another, to and from the host. These wait.
  virtual void read(const Activations& in, std::span<float> values) = 0;
  virtual void write(std::span<const float> values, Activations& out) = 0;

  /// Waits for the oldest step whose result has not been taken.
  virtual StepResult take_result() = 0;
};

/// A back end of this build, and its device.
struct Device {
  std::string backend;  ///< as `--device` names it
  int cores = 0;
  std::uint64_t available_memory = 0;
  std::vector<std::string> built_paths;   ///< as `--isa` names them, slowest first
  std::vector<std::string> usable_paths;  ///< the last is the default
  std::string name;
  std::string problem;  ///< why it cannot be used, if so
};

std::vector<Device> list_devices();

void check_device_options(const EngineOptions& options);

/// The back end that `options` ask for. It takes little memory until `reserve`.
std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options,
                                      const RankPlacement& placement = {});

}  // namespace chaski::backend
