#include "train/operations/linear.h"

#include "train/compute/vectors.h"
#include "train/operations/elementwise.h"

namespace chaski::train {
namespace {

using Module = Linear::Module;

/// Whether the module's rows are a run of the projection's outputs, as they stand.
bool is_in_order(const Module& module) {
  for (int i = 0; i < std::ssize(module.outputs); ++i) {
    if (module.own_rows[i] != i || module.outputs[i] != module.outputs[0] + i) return false;
  }
  return std::ssize(module.outputs) == module.rows;
}

void scale_in_place(const Workspace& workspace, const Rows& rows, float factor) {
  workspace.for_each_row(rows.rows, [&](int row) {
    for (float& value : rows.row(row)) value *= factor;
  });
}

/// Writes or adds the module's share of `out`. For LoRA, returns scale × in × aᵀ.
Rows module_forward(Workspace& workspace, const Module& module, const Rows& in, const Rows& out) {
  const bool is_direct = is_in_order(module), is_lora = module.a != nullptr;
  const Rows own = is_direct ? out.some_columns(module.outputs[0], module.rows)
                             : workspace.token_rows(in.rows, module.rows);
  Rows lowered;
  if (is_lora) {
    lowered = workspace.token_rows(in.rows, module.a->rows());
    matmul(workspace, in, transposed(module.a->value), lowered, Write::Replace, Precision::Exact);
    scale_in_place(workspace, lowered, module.scale);
    matmul(workspace, lowered, transposed(module.b->value), own,
           is_direct ? Write::Add : Write::Replace, Precision::Exact);
  } else {
    matmul(workspace, in, transposed(module.weight->value), own, Write::Replace,
           Precision::MayRound);
    workspace.for_each_row(module.bias != nullptr ? own.rows : 0, [&](int row) {
      add_scaled(module.bias->value.data, 1, own.columns, own[row]);
    });
  }
  workspace.for_each_row(is_direct ? 0 : own.rows, [&](int row) {
    for (std::size_t i = 0; i < module.outputs.size(); ++i) {
      float& output = out[row][module.outputs[i]];
      output = (is_lora ? output : 0) + own[row][module.own_rows[i]];
    }
  });
  return lowered;
}

/// The gradient of the module's outputs, in its own order.
Rows own_gradient(Workspace& workspace, const Module& module, const Rows& gradient) {
  if (is_in_order(module)) return gradient.some_columns(module.outputs[0], module.rows);
  Rows own = workspace.zeroed(workspace.token_rows(gradient.rows, module.rows));
  workspace.for_each_row(own.rows, [&](int row) {
    for (std::size_t i = 0; i < module.outputs.size(); ++i)
      own[row][module.own_rows[i]] += gradient[row][module.outputs[i]];
  });
  return own;
}

void add_product(Workspace& workspace, const Rows& a, const Rows& b, const Gradient& gradient,
                 Precision precision) {
  if (!gradient) return;
  const auto [sums, write] = gradient.target(workspace);
  matmul(workspace, a, b, sums, write, precision);
}

void lora_backward(Workspace& workspace, const Module& module, const Rows& in, const Rows& lowered,
                   const Rows& gradient, const Gradient& of_input) {
  // The kernels' vectors run along a result's rows, which are too short in b.
  const Rows of_transposed_b = workspace.matrix(lowered.columns, module.rows);
  matmul(workspace, transposed(lowered), gradient, of_transposed_b, Write::Replace,
         Precision::Exact);
  const Rows b_sums = module.b->gradient.sums(workspace);
  workspace.for_each_row(b_sums.rows, [&](int row) {
    for (int rank = 0; rank < of_transposed_b.rows; ++rank)
      b_sums[row][rank] += of_transposed_b[rank][row];
  });

  const Rows of_lowered = workspace.token_rows(in.rows, lowered.columns);
  matmul(workspace, gradient, module.b->value, of_lowered, Write::Replace, Precision::Exact);
  scale_in_place(workspace, of_lowered, module.scale);
  matmul(workspace, transposed(of_lowered), in, module.a->gradient.sums(workspace), Write::Add,
         Precision::Exact);
  add_product(workspace, of_lowered, module.a->value, of_input, Precision::Exact);
}

void whole_backward(Workspace& workspace, const Module& module, const Rows& in,
                    const Rows& gradient, const Gradient& of_input) {
  matmul(workspace, transposed(gradient), in, module.weight->gradient.sums(workspace), Write::Add,
         Precision::MayRound);
  add_product(workspace, gradient, module.weight->value, of_input, Precision::MayRound);
  if (module.bias == nullptr) return;
  constexpr int kColumns = 256;
  float* sums = module.bias->gradient.sums(workspace).data;
  workspace.for_each(divide_up(module.rows, kColumns), [&](int index, int /*thread*/) {
    const int first = index * kColumns, count = std::min(kColumns, module.rows - first);
    for (int row = 0; row < gradient.rows; ++row)
      add_scaled(gradient[row] + first, 1, count, sums + first);
  });
}

/// What a module's backward function needs.
struct ModuleRun {
  const Module* module;
  Kept in;  ///< empty if it is the projection's own input
  Gradient of_input;
  Rows lowered;
};

}  // namespace

Tensor Linear::forward(Tape& tape, const Pass& pass, const Tensor& in, Rows out) const {
  Workspace& workspace = tape.workspace();
  if (frozen != nullptr) frozen->forward(workspace, in.value, out);
  std::vector<ModuleRun> runs;
  for (const Module& module : modules) {
    const Tensor own = dropout(tape, pass, move_columns(tape, in, module.columns), module.dropout,
                               module.dropout_key);
    runs.push_back({&module, own.value.data != in.value.data ? own.kept() : nullptr, own.gradient,
                    module_forward(workspace, module, own.value, out)});
  }
  const Kept kept = modules.empty() ? nullptr : in.kept();
  return tape.result(
      std::move(out), in.gradient || !modules.empty(),
      [&workspace, runs, kept, frozen = frozen, of_input = in.gradient](const Rows& gradient) {
        if (frozen != nullptr && of_input) {
          const auto [sums, write] = of_input.target(workspace);
          frozen->backward(workspace, gradient, sums, write);
        }
        const Rows shared = kept ? kept() : Rows();
        for (const auto& [module, own_input, target, lowered] : runs) {
          const Rows input = own_input ? own_input() : shared;
          const Rows own = own_gradient(workspace, *module, gradient);
          module->a != nullptr ? lora_backward(workspace, *module, input, lowered, own, target)
                               : whole_backward(workspace, *module, input, own, target);
        }
      });
}

Tensor Linear::look_up(Tape& tape, std::span<const int> rows) const {
  if (frozen != nullptr) return {frozen->look_up(tape.workspace(), rows)};
  return take_rows(tape, *modules[0].weight, rows);
}

}  // namespace chaski::train
