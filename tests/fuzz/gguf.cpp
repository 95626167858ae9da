#include "checkpoint/gguf/reader.h"
#include "fuzz/exercise.h"
#include "fuzz/fuzz.h"
#include "model/model.h"

void chaski::testing::fuzz(std::string_view input) {
  const std::filesystem::path file = as_file("model.gguf", input);
  exercise(checkpoint::read_gguf(file, checkpoint::Need::Weights).tensors);
  const model::Model model = model::open_model({.model = file});
  if (model.tokenizer) exercise(*model.tokenizer);
}
