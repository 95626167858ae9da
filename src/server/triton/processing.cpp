#include "server/triton/processing.h"

#include "base/error.h"
#include "engine/request_check.h"
#include "model/model.h"
#include "server/triton/words.h"

namespace chaski::server::triton {
namespace {

using Rows = std::vector<std::vector<TokenId>>;

/// Of a padded tensor of 32-bit values: its rows, itself, and the response's copy.
std::uint64_t padded_bytes(std::uint64_t rows, std::uint64_t length) {
  return 3 * rows * length * sizeof(TokenId);
}

/// As [row][2][length]: each word's tokens, and where each word ends.
Tensor word_lists(const ServedModel& model, const Inputs& inputs, const std::string& input,
                  const std::string& name, Reservation& memory) {
  Rows halves;
  std::size_t length = inputs.find(input) != nullptr ? 1 : 0;
  for (int row = 0; row < inputs.batch(); ++row) {
    std::vector<TokenId> tokens;
    std::vector<TokenId> ends;
    for (const std::string& word : words_in(inputs, input, "REQUEST_OUTPUT_LEN", row)) {
      std::ranges::copy(model.encode_prompt(input, word, false), std::back_inserter(tokens));
      ends.push_back(static_cast<TokenId>(tokens.size()));
    }
    length = std::max({length, tokens.size(), ends.size()});
    halves.insert(halves.end(), {tokens, ends});
  }
  memory.add(padded_bytes(halves.size(), length));
  for (std::size_t i = 0; i < halves.size(); ++i) halves[i].resize(length, i % 2 == 0 ? 0 : -1);
  return padded(name, {inputs.batch(), 2}, halves, 0);
}

Tensor bias_rows(const ServedModel& model, const Inputs& inputs, Reservation& memory) {
  if (inputs.find("EMBEDDING_BIAS_WORDS") != nullptr)
    memory.add(padded_bytes(inputs.batch(), model.engine.model().spec.vocabulary));
  std::vector<std::vector<float>> rows(inputs.batch());
  for (int row = 0; row < inputs.batch(); ++row) {
    for (const auto& [token, bias] :
         bias_in(model, inputs, "EMBEDDING_BIAS_WORDS", "EMBEDDING_BIAS_WEIGHTS", row)) {
      rows[row].resize(std::max(model.engine.model().spec.vocabulary, token + 1));
      rows[row][token] = bias;
    }
  }
  return padded("EMBEDDING_BIAS", {inputs.batch()}, rows, 0.0F);
}

}  // namespace

std::vector<Tensor> preprocess(const ServedModel& model, const Inputs& inputs,
                               Reservation& memory) {
  const TokenId end = model.tokenizer.eos().value_or(-1);
  const auto pad_token = model.chat.special_tokens.find("pad_token");
  const TokenId pad = pad_token == model.chat.special_tokens.end()
                          ? end
                          : model.tokenizer.find(pad_token->second).value_or(end);
  Rows prompts, lengths, reply_lengths, ends, pads;
  const std::uint64_t reserved = memory.bytes();
  for (int row = 0; row < inputs.batch(); ++row) {
    prompts.push_back(model.encode_prompt("QUERY", inputs.texts("QUERY", row)[0], true));
    memory.cover(reserved + padded_bytes(inputs.batch(), prompts.back().size()));
    lengths.push_back({static_cast<int>(prompts.back().size())});
    reply_lengths.push_back(inputs.integers("REQUEST_OUTPUT_LEN", row));
    ends.push_back({inputs.integer("END_ID", row).value_or(end)});
    pads.push_back({inputs.integer("PAD_ID", row).value_or(pad)});
  }
  const auto tensor = [&](const char* name, const Rows& rows) {
    return padded(name, {inputs.batch()}, rows, pads[0][0]);
  };
  Tensor reply_length = tensor("REQUEST_OUTPUT_LEN", reply_lengths);
  if (inputs.find("REQUEST_OUTPUT_LEN")->type == "UINT32") reply_length.type = "UINT32";
  // A braced list would copy each tensor.
  std::vector<Tensor> outputs;
  outputs.push_back(tensor("INPUT_ID", prompts));
  outputs.push_back(tensor("REQUEST_INPUT_LEN", lengths));
  outputs.push_back(std::move(reply_length));
  outputs.push_back(word_lists(model, inputs, "BAD_WORDS_DICT", "BAD_WORDS_IDS", memory));
  outputs.push_back(word_lists(model, inputs, "STOP_WORDS_DICT", "STOP_WORDS_IDS", memory));
  outputs.push_back(tensor("OUT_END_ID", ends));
  outputs.push_back(tensor("OUT_PAD_ID", pads));
  outputs.push_back(bias_rows(model, inputs, memory));
  return outputs;
}

std::vector<Tensor> postprocess(const ServedModel& model, const Inputs& inputs,
                                Reservation& memory) {
  const std::vector<std::int64_t>& shape = inputs.find("TOKENS_BATCH")->shape;
  const std::int64_t beams = shape.size() < 2 ? 1 : shape[shape.size() - 2];
  if (beams < 1 || beams > engine::kMaxChoices)
    fail_field("TOKENS_BATCH", "should have 1 to {} beams", engine::kMaxChoices);
  memory.add(2 * inputs.batch() * beams * sizeof(std::string));
  std::vector<std::string> texts;
  for (int row = 0; row < inputs.batch(); ++row) {
    const std::vector<TokenId> tokens = inputs.integers("TOKENS_BATCH", row);
    const int width = static_cast<int>(tokens.size() / beams);
    std::vector<int> lengths = inputs.integers("SEQUENCE_LENGTH", row);
    if (lengths.empty()) lengths.assign(beams, width);
    if (std::ssize(lengths) != beams || std::ranges::min(lengths) < 0 ||
        std::ranges::max(lengths) > width) {
      fail_field("SEQUENCE_LENGTH", "should have a length of 0 to {} for each of {} beams", width,
                 beams);
    }
    for (int beam = 0; beam < beams; ++beam) {
      texts.push_back(
          model.decode(std::span(tokens).subspan(beam * width, lengths[beam]), true, memory));
    }
  }
  return {tensor_of("OUTPUT", {std::ssize(texts)}, texts)};
}

}  // namespace chaski::server::triton
