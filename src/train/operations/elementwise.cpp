#include "train/operations/elementwise.h"

#include "base/random.h"
#include "ops/sigmoid.h"
#include "train/compute/vectors.h"

namespace chaski::train {
namespace {

/// Rows like `like`, of which `fill(row, values)` writes each.
Rows rows_like(Workspace& workspace, const Rows& like, const auto& fill) {
  Rows out = workspace.token_rows(like.rows, like.columns);
  workspace.for_each_row(out.rows, [&](int row) { fill(row, out[row]); });
  return out;
}

void add_to(Workspace& workspace, const Rows& in, float factor, const Gradient& gradient) {
  if (!gradient) return;
  const auto [out, write] = gradient.target(workspace);
  workspace.for_each_row(in.rows, [&, &out = out, write = write](int row) {
    if (write == Write::Replace) std::ranges::fill(out.row(row), 0.0F);
    add_scaled(in[row], factor, in.columns, out[row]);
  });
}

Rows sums_if_any(Workspace& workspace, const Gradient& gradient) {
  return gradient ? gradient.sums(workspace) : Rows();
}

}  // namespace

Tensor add(Tape& tape, const Tensor& one, const Tensor& other, float factor) {
  Workspace& workspace = tape.workspace();
  const Rows out = rows_like(workspace, one.value, [&](int row, float* sums) {
    std::ranges::copy(one.value.row(row), sums);
    add_scaled(other.value[row], factor, one.columns(), sums);
  });
  return tape.result(
      out, one.gradient || other.gradient,
      [&workspace, factor, first = one.gradient, second = other.gradient](const Rows& gradient) {
        add_to(workspace, gradient, 1, first);
        add_to(workspace, gradient, factor, second);
      });
}

Tensor scale(Tape& tape, const Tensor& in, float factor) {
  if (factor == 1) return in;
  Workspace& workspace = tape.workspace();
  const Rows out = rows_like(workspace, in.value, [&](int row, float* scaled) {
    for (const float value : in.value.row(row)) *scaled++ = value * factor;
  });
  return tape.result(out, static_cast<bool>(in.gradient),
                     [&workspace, factor, target = in.gradient](const Rows& gradient) {
                       add_to(workspace, gradient, factor, target);
                     });
}

Tensor gate(Tape& tape, const ops::Gating& gating, const Tensor& gates, const Tensor* ups) {
  Workspace& workspace = tape.workspace();
  // Rows with no data give null for each row.
  const Tensor none;
  const Tensor& factors = ups != nullptr ? *ups : none;
  const Kept kept_gates = gates.kept(), kept_ups = factors.kept();
  const auto make = [=, &workspace] {
    const Rows g = kept_gates(), u = kept_ups();
    const backend::cpu::Kernels& kernels = workspace.kernels();
    return rows_like(workspace, g, [&](int row, float* out) {
      if (gating.limit == 0)
        return kernels.activate(gating.activation, g[row], u[row], g.columns, out);
      std::ranges::copy(g.row(row), out);
      kernels.gate(gating, out, u[row], g.columns);
    });
  };
  return tape.cheap_result(
      make, gates.gradient || factors.gradient,
      [=, &workspace, of_gates = gates.gradient, of_ups = factors.gradient](const Rows& gradient) {
        const Rows g = kept_gates(), u = kept_ups();
        const Rows gate_sums = sums_if_any(workspace, of_gates),
                   up_sums = sums_if_any(workspace, of_ups);
        workspace.for_each_row(g.rows, [&](int row) {
          workspace.kernels().training.gate_backward(
              {gating, g[row], u[row], gradient[row], gate_sums[row], up_sums[row], g.columns});
        });
      });
}

Tensor gate_rows(Tape& tape, const Tensor& in, const Tensor& logits) {
  Workspace& workspace = tape.workspace();
  const auto sigmoid = [values = logits.value](int row) { return ops::sigmoid(*values[row]); };
  const Rows out = rows_like(workspace, in.value, [&](int row, float* gated) {
    const float share = sigmoid(row);
    for (const float value : in.value.row(row)) *gated++ = value * share;
  });
  return tape.result(out, in.gradient || logits.gradient, [=, &workspace](const Rows& gradient) {
    const Rows in_sums = sums_if_any(workspace, in.gradient);
    const Rows logit_sums = sums_if_any(workspace, logits.gradient);
    workspace.for_each_row(gradient.rows, [&](int row) {
      const float share = sigmoid(row);
      if (in.gradient) add_scaled(gradient[row], share, gradient.columns, in_sums[row]);
      if (logits.gradient)
        *logit_sums[row] +=
            dot(gradient[row], in.value[row], gradient.columns) * share * (1 - share);
    });
  });
}

Tensor dropout(Tape& tape, const Pass& pass, const Tensor& in, float share, std::uint64_t key) {
  if (share == 0 || pass.dropout_keys.empty()) return in;
  Workspace& workspace = tape.workspace();
  const auto add_survivors = [&pass, share, key](const Rows& values, int row, float* out) {
    const std::uint64_t own = random_bits(pass.dropout_keys[row], key);
    const float factor = 1 / (1 - share);
    for (int i = 0; i < values.columns; ++i)
      out[i] += random_fraction(own, i) < share ? 0 : values[row][i] * factor;
  };
  const auto make = [=, &workspace, kept = in.kept()] {
    const Rows values = kept();
    return rows_like(workspace, values, [&](int row, float* out) {
      std::fill_n(out, values.columns, 0.0F);
      add_survivors(values, row, out);
    });
  };
  return tape.cheap_result(make, static_cast<bool>(in.gradient),
                           [=, &workspace, target = in.gradient](const Rows& gradient) {
                             const Rows sums = target.sums(workspace);
                             workspace.for_each_row(sums.rows, [&](int row) {
                               add_survivors(gradient, row, sums[row]);
                             });
                           });
}

Tensor take_rows(Tape& tape, const Tensor& in, std::span<const int> rows) {
  Workspace& workspace = tape.workspace();
  const Rows out =
      rows_like(workspace, {.rows = static_cast<int>(rows.size()), .columns = in.columns()},
                [&](int row, float* copy) { std::ranges::copy(in.value.row(rows[row]), copy); });
  return tape.result(out, static_cast<bool>(in.gradient),
                     [&workspace, rows, target = in.gradient](const Rows& gradient) {
                       constexpr int kColumns = 256;
                       const Rows sums = target.sums(workspace);
                       workspace.for_each(divide_up(sums.columns, kColumns), [&](int index, int) {
                         const int first = index * kColumns,
                                   count = std::min(kColumns, sums.columns - first);
                         for (int row = 0; row < gradient.rows; ++row)
                           add_scaled(gradient[row] + first, 1, count, sums[rows[row]] + first);
                       });
                     });
}

Tensor move_columns(Tape& tape, const Tensor& in, std::span<const int> places) {
  if (places.empty()) return in;
  Workspace& workspace = tape.workspace();
  const auto make = [&workspace, places, kept = in.kept()] {
    const Rows values = kept();
    return rows_like(workspace, values, [&](int row, float* out) {
      for (int i = 0; i < values.columns; ++i) out[places[i]] = values[row][i];
    });
  };
  return tape.cheap_result(make, static_cast<bool>(in.gradient),
                           [&workspace, places, target = in.gradient](const Rows& gradient) {
                             const Rows sums = target.sums(workspace);
                             workspace.for_each_row(sums.rows, [&](int row) {
                               for (int i = 0; i < sums.columns; ++i)
                                 sums[row][i] += gradient[row][places[i]];
                             });
                           });
}

}  // namespace chaski::train
