#include "checkpoint/pytorch/reader.h"
#include "fuzz/exercise.h"
#include "fuzz/fuzz.h"

void chaski::testing::fuzz(std::string_view input) {
  exercise(checkpoint::read_pytorch(as_file("pytorch_model.bin", input)));
}
