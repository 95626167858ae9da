#include "server/triton/words.h"

#include <boost/tokenizer.hpp>

#include "base/error.h"
#include "engine/request_check.h"

namespace chaski::server::triton {

std::vector<std::string> words_in(const Inputs& inputs, const std::string& name,
                                  const std::string& length, int row) {
  std::vector<std::string> words = inputs.texts(name, row);
  if (words.size() == 1 && inputs.find(length)->type == "UINT32") {
    const std::string line = words[0];
    const boost::tokenizer cells(line, boost::escaped_list_separator<char>("", ",", "\""));
    words.assign(cells.begin(), cells.end());
  }
  std::erase(words, "");
  engine::check_words(name, words);
  return words;
}

std::map<TokenId, float> bias_in(const ServedModel& model, const Inputs& inputs,
                                 const std::string& words, const std::string& weights, int row) {
  const std::vector<std::string> texts = inputs.texts(words, row);
  const std::vector<float> values = inputs.numbers(weights, row);
  if (texts.size() != values.size())
    fail_field(weights, "should have one weight for each of {}", words);
  engine::check_words(words, texts);
  std::map<TokenId, float> bias;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    for (const TokenId token : model.encode_prompt(words, texts[i], false))
      bias[token] += values[i];
  }
  return bias;
}

}  // namespace chaski::server::triton
