#include <algorithm>
#include <functional>

#include "backend/cpu/operations.h"

// The operations of encoders and pooling heads.
namespace chaski::backend::cpu {

void CpuOps::add_position_embeddings(const Matrix& positions, const Matrix* types, View rows) {
  const int columns = rows_of(rows).columns();
  const std::vector<Step::Chunk>& chunks = state_.step->chunks;
  state_.pool.for_each(std::ssize(chunks), [&](int index, int /*thread*/) {
    const Step::Chunk& chunk = chunks[index];
    std::vector<float> position(columns), type(columns);
    for (int row = 0; row < chunk.rows; ++row) {
      if (types != nullptr && (row == 0 || row == chunk.second_text))
        static_cast<const PackedMatrix*>(types)->read_row(row == 0 ? 0 : 1, type.data());
      static_cast<const PackedMatrix&>(positions).read_row(row, position.data());
      float* values = rows_of(rows).row(chunk.first_row + row);
      for (int i = 0; i < columns; ++i) values[i] = values[i] + type[i] + position[i];
    }
  });
}

void CpuOps::attend_both_ways(const AttentionParams& params, View qkv, View out) {
  cacheless_attention_.attend(params, *state_.step, rows_of(qkv), rows_of(out));
}

void CpuOps::average_output_rows(View rows) {
  FloatRows& pooled = rows_of(rows);
  const std::vector<Step::Output>& outputs = state_.step->outputs;
  state_.pool.for_each(std::ssize(outputs), [&](int index, int /*thread*/) {
    const Step::Output& output = outputs[index];
    const std::span sums(pooled.row(output.row), pooled.columns());
    for (int row = output.row + 1; row < output.row + output.pooled_rows; ++row)
      std::transform(sums.begin(), sums.end(), pooled.row(row), sums.begin(), std::plus());
    for (float& sum : sums) sum /= static_cast<float>(output.pooled_rows);
  });
  keep_output_rows(rows);
}

}  // namespace chaski::backend::cpu
