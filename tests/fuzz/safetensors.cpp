#include "checkpoint/safetensors/reader.h"
#include "fuzz/exercise.h"
#include "fuzz/fuzz.h"

void chaski::testing::fuzz(std::string_view input) {
  exercise(checkpoint::read_safetensors(as_file("model.safetensors", input)));
}
