// Times the masks along random replies: mask_benchmark TOKENIZER < one schema a line.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include <fmt/format.h>

#include "base/stopwatch.h"
#include "checkpoint/vocabulary.h"
#include "grammar/compiler.h"

using namespace chaski;

namespace {

constexpr int kReplies = 20;
constexpr int kMaxTokens = 500;

void time_reply(grammar::Matcher& matcher, std::mt19937& random, std::vector<double>& times) {
  grammar::Matcher::State state = grammar::Matcher::kStart;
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
  if (argc != 2) throw std::invalid_argument("usage: mask_benchmark TOKENIZER < SCHEMAS");
  const auto tokenizer =
      std::make_shared<tokenizer::Tokenizer>(checkpoint::load_tokenizer(argv[1]));
  grammar::Compiler compiler(tokenizer, tokenizer->size());
  std::mt19937 random(std::random_device{}());
  std::vector<double> first, later;
  for (std::string schema; std::getline(std::cin, schema);) {
    const std::shared_ptr<grammar::Matcher> matcher = compiler.matcher_for({schema});
    for (int reply = 0; reply < kReplies; ++reply)
      time_reply(*matcher, random, reply == 0 ? first : later);
  }
  if (first.empty()) throw std::invalid_argument("give a schema on each line of standard input");
  fmt::print("{} tokens\n", tokenizer->size());
  report("the first reply to each schema", first);
  report("later replies", later);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
