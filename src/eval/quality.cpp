#include "eval/quality.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "base/error.h"
#include "base/progress.h"
#include "chaski/engine.h"
#include "chat/corpus.h"
#include "engine/memory_plan.h"
#include "model/model.h"

namespace chaski::eval {
namespace {

constexpr int kDefaultWindow = 512;

class Mean {
 public:
  void add(double value) {
    ++count_;
    sum_ += value;
    squares_ += value * value;
  }

  Estimate estimate() const {
    const double mean = sum_ / count_;
    return {mean, count_ < 2
                      ? 0
                      : std::sqrt(std::max(0.0, squares_ / count_ - mean * mean) / (count_ - 1))};
  }

 private:
  double count_ = 0, sum_ = 0, squares_ = 0;
};

Estimate perplexity_of(const Mean& loss) {
  const auto [mean, error] = loss.estimate();
  return {std::exp(mean), std::exp(mean) * error};
}

/// Gives a window's scores one by one, so that only a step's logits are held at once.
class WindowScorer {
 public:
  WindowScorer(model::Model model, const EngineOptions& options, bool keeps_logits)
      : engine_(std::move(model), options), keeps_logits_(keeps_logits) {}

  void start(const std::vector<TokenId>& window) {
    engine_.submit({window, {.max_tokens = 0, .prompt_logprobs = 0, .keep_logits = keeps_logits_}});
  }

  TokenScore next() {
    while (scores_.empty()) {
      ensure(engine_.busy(), "a window has a score for each token but the first");
      for (Event& event : engine_.step()) {
        if (!event.added.error.empty())
          fail("{} cannot score the text: {}", engine_.model().path.string(), event.added.error);
        std::ranges::move(event.added.prompt_scores, std::back_inserter(scores_));
      }
    }
    TokenScore score = std::move(scores_.front());
    scores_.pop_front();
    return score;
  }

 private:
  Engine engine_;
  bool keeps_logits_;
  std::deque<TokenScore> scores_;
};

/// Its own sum is in double, because the engine's float32 would leave a floor under the divergence.
double divergence(const std::vector<float>& reference, const std::vector<float>& logits,
                  float reference_peak, float peak) {
  double reference_total = 0;
  double total = 0;
  double weighted = 0;
  for (std::size_t token = 0; token < logits.size(); ++token) {
    const float theirs = reference[token] - reference_peak;
    const float ours = logits[token] - peak;
    const double weight = std::exp(theirs);
    reference_total += weight;
    total += std::exp(ours);
    if (weight > 0) weighted += weight * (theirs - ours);
  }
  return std::max(0.0, weighted / reference_total + std::log(total / reference_total));
}

class Comparer {
 public:
  void add(const TokenScore& reference, const TokenScore& score) {
    const auto their_best = std::ranges::max_element(reference.logits);
    const auto our_best = std::ranges::max_element(score.logits);
    loss_.add(-reference.logprob);
    agreement_.add(their_best - reference.logits.begin() == our_best - score.logits.begin() ? 1
                                                                                            : 0);
    kl_.add(divergences_.emplace_back(
        divergence(reference.logits, score.logits, *their_best, *our_best)));
  }

  Comparison result() {
    std::ranges::sort(divergences_);
    const auto percentile = [&](std::size_t percent) {
      return divergences_[(divergences_.size() - 1) * percent / 100];
    };
    return {perplexity_of(loss_), kl_.estimate(),  percentile(50),
            percentile(99),       percentile(100), agreement_.estimate()};
  }

 private:
  Mean loss_, kl_, agreement_;
  std::vector<double> divergences_;
};

model::Model open_reference(const ModelOptions& options, const model::Model& model,
                            const std::vector<Window>& windows) {
  model::Model reference = model::open_model(options);
  if (reference.spec.vocabulary != model.spec.vocabulary) {
    fail("the reference has {} tokens and the model {}; compare two forms of one model",
         reference.spec.vocabulary, model.spec.vocabulary);
  }
  const auto is_shared = [&](TokenId token) {
    return !reference.tokenizer ||
           reference.tokenizer->bytes_of(token) == model.tokenizer->bytes_of(token);
  };
  for (const Window& window : windows) {
    if (std::ranges::all_of(window.tokens, is_shared)) continue;
    fail("the reference and the model have different tokenizers; compare two forms of one model");
  }
  return reference;
}

}  // namespace

Quality measure_quality(const TextOptions& text, const EngineOptions& options,
                        const std::optional<ModelOptions>& reference) {
  if (text.file.empty()) fail("name a text to score with -f");
  check_flag("--chunks", text.chunks, 1, std::numeric_limits<int>::max());
  engine::check_sizes(options);
  const chat::Corpus corpus = chat::read_corpus(text.file);
  model::Model model = model::open_adapted_model(options);
  EngineOptions sized = options;
  sized.max_num_seqs = 1;
  const int context = model.spec.default_context();
  std::vector<Window> windows;
  if (corpus.chats.empty()) {
    sized.max_model_len = options.max_model_len.value_or(std::min(kDefaultWindow, context));
    windows = cut_windows(corpus.text, model.require_tokenizer(), *sized.max_model_len, text);
  } else {
    windows = answer_windows(corpus.chats, model, options.max_model_len.value_or(context), text);
    sized.max_model_len = 0;
    for (const Window& window : windows)
      sized.max_model_len = std::max<int>(*sized.max_model_len, std::ssize(window.tokens));
  }

  std::optional<WindowScorer> reference_scorer;
  if (reference) reference_scorer.emplace(open_reference(*reference, model, windows), sized, true);
  WindowScorer scorer(std::move(model), sized, reference.has_value());

  Quality quality{*sized.max_model_len, static_cast<int>(windows.size())};
  Mean loss;
  Comparer comparer;
  Progress progress("windows", windows.size(), Progress::Unit::Items);
  for (const auto& [tokens, is_scored] : windows) {
    scorer.start(tokens);
    if (reference) reference_scorer->start(tokens);
    for (int place = 1; place < std::ssize(tokens); ++place) {
      const TokenScore score = scorer.next();
      const TokenScore reference_score = reference ? reference_scorer->next() : TokenScore();
      if (!is_scored[place]) continue;
      ++quality.scored_tokens;
      loss.add(-score.logprob);
      if (reference) comparer.add(reference_score, score);
    }
    progress.add(1);
  }
  quality.perplexity = perplexity_of(loss);
  if (reference) quality.comparison = comparer.result();
  return quality;
}

}  // namespace chaski::eval
