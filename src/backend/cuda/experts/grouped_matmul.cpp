#include "backend/cuda/experts/grouped_matmul.h"

#include <algorithm>
#include <bit>

namespace chaski::backend::cuda {
namespace {

/// Room for twice an expert's mean share, so that few are read twice and little arithmetic is spent
/// on empty places. The sizes are those of the kernels' tiles.
int pairs_in_segment(int rows, const ops::Routing& routing) {
  constexpr unsigned kSmallest = 4, kLargest = 64;
  const int most =
      std::min(rows, std::max(8, divide_up(2 * rows * routing.chosen, routing.experts)));
  return static_cast<int>(std::clamp(std::bit_ceil(1U * most), kSmallest, kLargest));
}

}  // namespace

GroupedMatmul::GroupedMatmul(Gpu& gpu, Launcher& launcher, const ExpertSizes& sizes, FloatType type,
                             int max_rows)
    : launcher_(launcher),
      type_(type),
      inputs_(gpu, max_rows * sizes.chosen, sizes.inputs, type),
      gates_(gpu, max_rows * sizes.chosen, sizes.width, type),
      activations_(gpu, max_rows * sizes.chosen, sizes.width, type),
      pairs_(gpu.allocate(sizeof(Pair) * max_rows * sizes.chosen)),
      places_(gpu.allocate(sizeof(int) * max_rows * sizes.chosen)),
      segments_(gpu.allocate(sizeof(Segment) * max_rows * sizes.chosen)),
      experts_read_(gpu.allocate(sizeof(std::uint64_t))) {
  gpu.clear(experts_read_.get(), sizeof(std::uint64_t));
}

std::uint64_t GroupedMatmul::bytes_for(const ExpertSizes& sizes, int max_rows) {
  const int pairs = max_rows * sizes.chosen;
  return DeviceRows::bytes_for(pairs, padded(sizes.inputs) + 2 * padded(sizes.width),
                               FloatType::F16) +
         pairs * (sizeof(Pair) + sizeof(int) + sizeof(Segment));
}

void GroupedMatmul::run(const Call& call) {
  const ops::Routing& routing = call.routes.routing;
  const DeviceExperts& experts = call.experts;
  const int pairs = call.rows * routing.chosen;
  const int segment_pairs = pairs_in_segment(call.rows, routing);
  const SortPairs sort{
      .sorted = {call.real_rows, call.routes, reinterpret_cast<Pair*>(pairs_.get()),
                 reinterpret_cast<int*>(places_.get())},
      .segment_pairs = segment_pairs,
      .segment_count = std::min(pairs, pairs / segment_pairs + routing.experts),
      .segments = reinterpret_cast<Segment*>(segments_.get()),
      .experts_read = reinterpret_cast<std::uint64_t*>(experts_read_.get())};
  launcher_.launch(sort);

  const auto gathered = [&](const ExpertMatrix& weights, bool from_rows, const Rows& in,
                            const DeviceRows& room) {
    const Rows out{room.rows.data, weights.tiles.stride, type_};
    launcher_.launch(GatherPairs{pairs, sort.sorted, from_rows, weights.device_orders(), in, out});
    return out;
  };
  const Epilogue gating{.activates = true,
                        .activation = call.gating.activation,
                        .is_gated = true,
                        .limit = call.gating.limit,
                        .slope = call.gating.slope};
  Rows activations{activations_.rows.data, experts.up.outputs, type_};
  if (experts.shares_a_kernel) {
    multiply(sort, gathered(experts.up, true, call.in, inputs_), experts.up, activations,
             &experts.gate, gating);
  } else {
    const Rows gates{gates_.rows.data, experts.gate.outputs, type_};
    multiply(sort, gathered(experts.gate, true, call.in, inputs_), experts.gate, gates);
    multiply(sort, gathered(experts.up, true, call.in, inputs_), experts.up, activations);
    launcher_.launch(Finish{pairs, gating, activations, gates, activations});
  }
  if (experts.down.device_orders() != nullptr)
    activations = gathered(experts.down, false, activations, gates_);
  const Rows results{inputs_.rows.data, experts.down.outputs, type_};
  multiply(sort, activations, experts.down, results);
  launcher_.launch(MixPairs{call.rows, sort.sorted, results, call.out, call.adds});
}

void GroupedMatmul::multiply(const SortPairs& sort, const Rows& in, const ExpertMatrix& weights,
                             const Rows& out, const ExpertMatrix* gate, Epilogue epilogue) {
  epilogue.bias = weights.bias.data();
  epilogue.gate_bias = gate != nullptr ? gate->bias.data() : nullptr;
  launcher_.launch(TileMatmul{.rows = sort.segment_pairs,
                              .outputs = weights.outputs,
                              .in = in,
                              .out = out,
                              .weights = weights.tiles,
                              .gate_weights = gate != nullptr ? gate->tiles : Tiles(),
                              .epilogue = epilogue,
                              .grouping = {sort.segments, sort.segment_count, weights.units.data(),
                                           gate != nullptr ? gate->units.data() : nullptr}});
}

}  // namespace chaski::backend::cuda
