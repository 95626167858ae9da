// Times the masks along random replies:
//
//   mask_benchmark TOKENIZER [SYNTAX] < one schema a line
//
// With a syntax of calls, the schemas are the tools of one request. Each reply then opens a call.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include <fmt/format.h>

#include "base/stopwatch.h"
#include "checkpoint/vocabulary.h"
#include "grammar/compiler.h"
#include "reply/syntax.h"

using namespace chaski;

namespace {

constexpr int kReplies = 20;
constexpr int kMaxTokens = 500;

void time_reply(grammar::Matcher& matcher, std::span<const TokenId> start, std::mt19937& random,
                std::vector<double>& times) {
  grammar::Matcher::State state = grammar::Matcher::kStart;
  for (const TokenId token : start) state = matcher.after(state, token);
  for (int length = 0; length < kMaxTokens && !matcher.must_end(state); ++length) {
    std::vector<std::uint32_t> mask;
    const Stopwatch clock;
    matcher.append_mask(state, mask);
    times.push_back(1e3 * clock.seconds());
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < 32 * std::ssize(mask); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) != 0) allowed.push_back(token);
    }
    state = matcher.after(state, allowed.at(random() % allowed.size()));
  }
}

void report(std::string_view name, std::vector<double> times) {
  std::ranges::sort(times);
  fmt::print("{}: {} masks; ms: median {:.4f}, mean {:.4f}, 99% {:.3f}, most {:.3f}\n", name,
             times.size(), times[times.size() / 2],
             std::reduce(times.begin(), times.end()) / times.size(), times[times.size() * 99 / 100],
             times.back());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: mask_benchmark TOKENIZER [SYNTAX] < SCHEMAS");
  const auto tokenizer =
      std::make_shared<tokenizer::Tokenizer>(checkpoint::load_tokenizer(argv[1]));
  grammar::Compiler compiler(tokenizer, tokenizer->size());
  std::mt19937 random(std::random_device{}());
  compiler.index();
  std::vector<StructuredOutput> formats;
  StructuredOutput agent{.requires_call = false, .reasoning_syntax = "deepseek_r1"};
  for (std::string schema; std::getline(std::cin, schema);) {
    formats.push_back({schema});
    agent.tools.push_back({fmt::format("tool_{}", formats.size()), schema});
  }
  if (formats.empty()) throw std::invalid_argument("give a schema on each line of standard input");
  std::vector<TokenId> start;
  if (argc > 2) {
    const reply::CallSyntax* syntax = reply::find_call_syntax(agent.call_syntax = argv[2]);
    if (syntax == nullptr) throw std::invalid_argument("the syntax of calls is unknown");
    start = tokenizer->encode(syntax->openers[0], {.add_special = false});
    formats = {agent};
  }

  std::vector<double> compiling, first, later;
  for (const StructuredOutput& format : formats) {
    const Stopwatch clock;
    const std::shared_ptr<grammar::Matcher> matcher = compiler.matcher_for(format);
    compiling.push_back(1e3 * clock.seconds());
    for (int reply = 0; reply < kReplies; ++reply)
      time_reply(*matcher, start, random, reply == 0 ? first : later);
  }
  fmt::print("compiling takes at most {:.1f} ms\n", std::ranges::max(compiling));
  fmt::print("{} tokens\n", tokenizer->size());
  report("the first reply to each grammar", first);
  report("later replies", later);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
