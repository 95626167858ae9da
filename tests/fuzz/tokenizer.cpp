#include "checkpoint/vocabulary.h"
#include "fuzz/exercise.h"
#include "fuzz/fuzz.h"

void chaski::testing::fuzz(std::string_view input) {
  const tokenizer::Tokenizer tokenizer =
      checkpoint::load_tokenizer(as_file("tokenizer.json", input));
  exercise(tokenizer);
  // The file is a text too, with its own tokens in it.
  tokenizer.decode(tokenizer.encode(input));
}
