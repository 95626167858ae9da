#include "bench/workload.h"

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "bench/demos.h"
#include "bench/sharegpt.h"
#include "chat/prompt.h"
#include "model/model.h"

namespace chaski::bench {
namespace {

/// "hi" over and over, after any special tokens that start a text.
std::vector<TokenId> repeated_prompt(const tokenizer::Tokenizer& tokenizer, int size) {
  std::vector<TokenId> prompt = tokenizer.encode("hi");
  prompt.resize(size, tokenizer.encode("hi", {.add_special = false}).back());
  return prompt;
}

std::vector<TokenId> random_prompt(int vocabulary, int size, std::uint64_t key) {
  std::vector<TokenId> prompt(size);
  for (int i = 0; i < size; ++i) prompt[i] = static_cast<TokenId>(random_bits(key, i) % vocabulary);
  return prompt;
}

class Builder {
 public:
  Builder(const BenchOptions& options, const Audience& audience, std::uint64_t seed)
      : options_(options), audience_(audience), seed_(seed) {}

  Workload build() && {
    if (!options_.dataset.empty()) {
      add_dataset();
    } else if (options_.runs_demo()) {
      add_demo(find_demo(options_.demo));
    } else {
      add_equal_prompts();
    }
    return std::move(workload_);
  }

 private:
  const tokenizer::Tokenizer& tokenizer() const {
    if (!audience_.tokenizer) fail("these prompts need a tokenizer; name one with --tokenizer");
    return *audience_.tokenizer;
  }

  bool is_full() const {
    return std::ssize(workload_.requests) ==
           options_.num_prompts.value_or(BenchOptions::kDefaultPrompts);
  }

  void add(std::vector<TokenId> prompt, int output_len) {
    Request& request =
        workload_.requests.emplace_back(Request{std::move(prompt), options_.sampling});
    request.sampling.max_tokens = output_len;
    request.sampling.ignore_eos = !options_.runs_demo() && !options_.acc;
  }

  /// Without a template, the messages as paragraphs of plain text.
  chat::ChatPrompt prompt_of(const std::vector<Demo::Message>& messages) const {
    if (options_.chat_template.empty()) {
      std::string plain;
      for (const auto& [role, content] : messages) plain += (plain.empty() ? "" : "\n\n") + content;
      return {plain, tokenizer().encode(plain), {}};
    }
    chat::Conversation conversation{.add_generation_prompt = options_.add_generation_prompt};
    for (const auto& [role, content] : messages) conversation.add(role, content);
    return encode_chat(tokenizer(), audience_.chat, conversation);
  }

  void add_demo(Demo demo) {
    for (const std::string& text : demo.texts) demo.conversations.push_back({{"user", text}});
    for (const auto& messages : demo.conversations) {
      chat::ChatPrompt prompt = prompt_of(messages);
      workload_.prompts.push_back(std::move(prompt.text));
      add(std::move(prompt.tokens), *options_.output_len);
    }
  }

  void add_dataset() {
    int too_long = 0;
    for (Exchange& exchange : read_sharegpt(options_.dataset, seed_)) {
      if (is_full()) break;
      std::vector<Demo::Message> messages = {{"user", exchange.prompt}};
      if (!exchange.system.empty()) messages.insert(messages.begin(), {"system", exchange.system});
      std::vector<TokenId> prompt = prompt_of(messages).tokens;
      const std::vector<TokenId> reply = tokenizer().encode(exchange.reply, {.add_special = false});
      const int output_len = options_.output_len.value_or(static_cast<int>(reply.size()));
      if (std::ssize(prompt) < kMinTokens || output_len < kMinTokens) continue;
      if (std::ssize(prompt) + output_len > audience_.context) {
        ++too_long;
        continue;
      }
      add(std::move(prompt), output_len);
      workload_.systems.push_back(std::move(exchange.system));
      workload_.prompts.push_back(std::move(exchange.prompt));
      workload_.references.push_back(output_len < std::ssize(reply)
                                         ? tokenizer().decode(std::span(reply).first(output_len))
                                         : std::move(exchange.reply));
    }
    if (too_long > 0) log_warning("{} conversations were too long for the context", too_long);
    if (workload_.requests.empty()) {
      fail("{} has no question and answer that fit the context and have {} tokens each",
           options_.dataset, kMinTokens);
    }
  }

  void add_equal_prompts() {
    const int size = *options_.input_len, output_len = *options_.output_len;
    if (size + output_len > audience_.context) {
      fail("--input-len {} and --output-len {} are together more than the context of {} tokens",
           size, output_len, audience_.context);
    }
    if (!options_.dataset_for_perf.empty()) return add_cut_prompts(size, output_len);
    // A server may have a prefix cache.
    const bool is_random =
        options_.random_prompt || !audience_.tokenizer || !options_.load.base_url.empty();
    for (int i = 0; !is_full(); ++i) {
      add(is_random ? random_prompt(audience_.vocabulary, size, random_bits(seed_, i))
                    : repeated_prompt(tokenizer(), size),
          output_len);
    }
  }

  void add_cut_prompts(int size, int output_len) {
    for (const Exchange& exchange : read_sharegpt(options_.dataset_for_perf, seed_)) {
      const std::vector<TokenId> prompt = tokenizer().encode(exchange.prompt);
      if (std::ssize(prompt) >= size) add({prompt.begin(), prompt.begin() + size}, output_len);
      if (is_full()) return;
    }
    fail("{} has only {} prompts of {} tokens or more; lower --num-prompts or --input-len",
         options_.dataset_for_perf, workload_.requests.size(), size);
  }

  const BenchOptions& options_;
  const Audience& audience_;
  const std::uint64_t seed_;
  Workload workload_;
};

}  // namespace

Audience audience_of(const model::Model& model, int context, const BenchOptions& options) {
  Audience audience{model.spec.vocabulary, context, model.tokenizer};
  if (const std::string& choice = options.chat_template; !choice.empty())
    audience.chat = model.chat_template(choice == "default" ? "" : choice);
  return audience;
}

Workload make_workload(const BenchOptions& options, const Audience& audience, std::uint64_t seed) {
  return Builder(options, audience, seed).build();
}

}  // namespace chaski::bench
