#include "bench/workload.h"

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "model/model.h"

namespace chaski::bench {
namespace {

constexpr int kDefaultPrompts = 1000;
constexpr std::int64_t kMostTokens = 1 << 28;

/// "hi" over and over, after any special tokens that start a text.
std::vector<TokenId> repeated_prompt(const text::Tokenizer& tokenizer, int size) {
  std::vector<TokenId> prompt = tokenizer.encode("hi");
  prompt.resize(size, tokenizer.encode("hi", {.add_special = false}).back());
  return prompt;
}

std::vector<TokenId> random_prompt(int vocabulary, int size, std::uint64_t key) {
  std::vector<TokenId> prompt(size);
  for (int i = 0; i < size; ++i) prompt[i] = static_cast<TokenId>(random_bits(key, i) % vocabulary);
  return prompt;
}

}  // namespace

void check(const BenchOptions& options) {
  if (options.output_len.value_or(0) < 1) fail("give --output-len, the tokens in each reply");
  if (!options.demo.empty()) {
    demo_prompts(options.demo);
    if (options.input_len || options.random_prompt) {
      fail("--demo has its own prompts; leave out --input-len and --random-prompt");
    }
    if (options.num_prompts)
      log_warning("--demo has its own prompts, so --num-prompts is not used");
    return;
  }
  if (options.input_len.value_or(0) < 1)
    fail("give --input-len, the tokens in each prompt, or --demo");
  const std::int64_t prompts = options.num_prompts.value_or(kDefaultPrompts);
  if (prompts < 1) fail("--num-prompts should be at least 1, not {}", prompts);
  const std::int64_t size = std::int64_t{*options.input_len} + *options.output_len + 256;
  if (size > kMostTokens / prompts / std::max(1, options.sampling.n)) {
    fail("the workload is too large to queue at once; lower --num-prompts");
  }
}

std::vector<std::string> demo_prompts(const std::string& name) {
  if (name == "te" || name == "text-english") {
    return {"Hello, my name is", "The president of the United States is",
            "The capital of France is", "The future of AI is"};
  }
  if (name == "tc" || name == "text-chinese") {
    return {"请介绍北京的旅游景点", "介绍一下大熊猫", "晚上睡不着应该怎么办",
            "李白的代表作有哪些？"};
  }
  if (name == "cc" || name == "code-completion") {
    return {"def fibonacci(n: int) -> int:\n", "import csv\n\ndef read_rows(path):\n",
            "class Stack:\n    \"\"\"A last-in, first-out collection.\"\"\"\n"};
  }
  fail("--demo {} is not known; use te (English), tc (Chinese) or cc (code)", name);
}

std::vector<Request> make_requests(const BenchOptions& options, const Engine& engine,
                                   std::uint64_t seed) {
  SamplingParams sampling = options.sampling;
  sampling.max_tokens = options.output_len;
  std::vector<Request> requests;
  if (!options.demo.empty()) {
    for (const std::string& prompt : demo_prompts(options.demo)) {
      requests.push_back({engine.encode(prompt), sampling});
    }
    return requests;
  }

  if (*options.input_len + *options.output_len > engine.info().max_model_len) {
    fail("--input-len {} and --output-len {} are together more than the context of {} tokens",
         *options.input_len, *options.output_len, engine.info().max_model_len);
  }
  sampling.ignore_eos = true;
  const model::Model& model = engine.model();
  for (int i = 0; i < options.num_prompts.value_or(kDefaultPrompts); ++i) {
    requests.push_back(
        {options.random_prompt || !model.tokenizer
             ? random_prompt(model.spec.vocabulary, *options.input_len, random_bits(seed, i))
             : repeated_prompt(*model.tokenizer, *options.input_len),
         sampling});
  }
  return requests;
}

}  // namespace chaski::bench
