#include "train/data/training_data.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "train/data/conversation_encoder.h"
#include "train/data/samples.h"
#include "train/data/templates.h"

namespace chaski::train {
namespace {

/// Packs never mix the records of two such runs, as in LLaMA-Factory.
constexpr int kRecordsTogether = 1000;
constexpr int kMaxNamedRecords = 10;

std::vector<Sample> samples_of(const std::vector<DatasetInfo>& datasets, const Job& job) {
  std::vector<Sample> all;
  for (const DatasetInfo& info : datasets) {
    std::vector<Sample> own = read_samples(info, job.data.is_pretraining, job.seed);
    if (const std::optional<int> most = job.data.max_samples; most && std::ssize(own) > *most)
      own.resize(*most);
    std::ranges::move(own, std::back_inserter(all));
  }
  return all;
}

std::vector<DatasetInfo> datasets_named(const std::vector<std::string>& names,
                                        const DataOptions& options) {
  std::vector<DatasetInfo> datasets(names.size());
  std::ranges::transform(names, datasets.begin(), [&](const std::string& name) {
    return find_dataset(options.dataset_dir, name);
  });
  return datasets;
}

/// Moves a random part of the samples, `size` of them or below 1 that share, to the result.
std::vector<Sample> split_off(std::vector<Sample>& samples, double size, int seed) {
  const double count = size < 1 ? std::ceil(size * std::ssize(samples)) : std::floor(size);
  if (count >= std::ssize(samples))
    fail("val_size holds out all {} records; lower it", samples.size());
  const std::vector<int> places = shuffled(std::ssize(samples), ~static_cast<std::uint32_t>(seed));
  std::vector<Sample> kept, held_out;
  for (std::size_t i = 0; i < samples.size(); ++i)
    (places[i] < count ? held_out : kept).push_back(std::move(samples[i]));
  samples = std::move(kept);
  return held_out;
}

/// Each pack again and again takes the longest example that fits, and of those the last.
void add_packs(std::vector<Example>& examples, int capacity, std::vector<Example>& packs) {
  std::multimap<int, Sequence> left;
  for (Example& example : examples) {
    for (Sequence& sequence : example.sequences) {
      const int size = sequence.size();
      left.emplace(size, std::move(sequence));
    }
  }
  while (!left.empty()) {
    Example& pack = packs.emplace_back();
    for (int room = capacity; left.upper_bound(room) != left.begin();) {
      auto longest = left.extract(std::prev(left.upper_bound(room)));
      room -= longest.key();
      pack.sequences.push_back(std::move(longest.mapped()));
    }
  }
}

class ExampleMaker {
 public:
  ExampleMaker(const model::Model& model, const DataOptions& options, ThreadPool& pool)
      : model_(model), tokenizer_(model.require_tokenizer()), options_(options), pool_(pool) {
    if (!options.is_pretraining || !options.template_name.empty()) {
      chat_ = template_for(model, options);
      encoder_.emplace(model, chat_, options);
    }
    const std::optional<TokenId> end = encoder_ ? encoder_->end_token() : tokenizer_.eos();
    if (!end) fail("the tokenizer has no token that ends a text");
    // Llama 3 ends a document with another token than an answer.
    end_token_ = options.is_pretraining && options.template_name == "llama3"
                     ? tokenizer_.find("<|end_of_text|>").value_or(*end)
                     : *end;
  }

  model::TrainedWith trained_with() const {
    return {chat_.source, chat_.tool_source, {end_token_}, model_.options.quantization};
  }

  /// `purpose` names them in the summary.
  std::vector<Example> examples_of(std::vector<Sample> samples, std::string_view purpose) {
    cut_ = dropped_ = left_over_ = 0;
    std::vector<Example> all;
    Progress progress("encoding", samples.size(), Progress::Unit::Items);
    for (std::span<Sample> rest = samples; !rest.empty();
         progress.set(samples.size() - rest.size())) {
      const std::span own = rest.first(std::min<std::size_t>(kRecordsTogether, rest.size()));
      rest = rest.subspan(own.size());
      std::vector<Example> examples = encoded(own);
      if (!options_.packing) {
        std::ranges::move(examples, std::back_inserter(all));
      } else {
        options_.is_pretraining ? add_blocks(examples, all)
                                : add_packs(examples, options_.cutoff_len - 1, all);
      }
    }
    if (dropped_ == std::ssize(samples)) fail("no record can be used: {}", samples[0].problem);
    if (all.empty())
      fail(
          "the text has {} tokens, which is less than one block; lower cutoff_len, or set "
          "packing=false",
          left_over_);
    report(samples, all, purpose);
    return all;
  }

 private:
  ConversationEncoder::Encoded encode_text(const std::string& text) const {
    // Blocks get their start tokens once they are cut.
    std::vector<TokenId> tokens =
        options_.packing ? std::vector<TokenId>() : tokenizer_.start_tokens();
    std::ranges::copy(tokenizer_.encode(text, {.add_special = false}), std::back_inserter(tokens));
    tokens.push_back(end_token_);
    const bool is_cut = !options_.packing && std::ssize(tokens) > options_.cutoff_len;
    if (is_cut) tokens.resize(options_.cutoff_len);
    return {{{{tokens, tokens}}}, is_cut};
  }

  ConversationEncoder::Encoded encode(const Sample& sample) const {
    ConversationEncoder::Encoded own =
        options_.is_pretraining || !encoder_
            ? encode_text(sample.content)
            : encoder_->encode(sample.content, options_.cutoff_len - (options_.packing ? 1 : 0));
    for (const Sequence& sequence : own.example.sequences) {
      if (std::ranges::any_of(sequence.tokens,
                              [&](TokenId token) { return token >= model_.spec.vocabulary; }))
        fail("it has a token that the model has no embedding for");
    }
    std::erase_if(own.example.sequences,
                  [](const Sequence& sequence) { return sequence.targets() == 0; });
    if (own.example.sequences.empty()) fail("no token of its answer is within cutoff_len");
    return own;
  }

  /// A sample that cannot be encoded gets its problem.
  std::vector<Example> encoded(std::span<Sample> samples) {
    std::vector<ConversationEncoder::Encoded> results(samples.size());
    pool_.for_each(std::ssize(samples), [&](int index, int /*thread*/) {
      Sample& sample = samples[index];
      try {
        if (sample.problem.empty()) results[index] = encode(sample);
      } catch (const Error& error) {
        sample.problem = fmt::format("{}: {}", sample.place, error.what());
      }
      sample.content = std::string();
    });
    std::vector<Example> examples;
    for (auto& [example, is_cut] : results) {
      cut_ += is_cut ? 1 : 0;
      dropped_ += example.sequences.empty() ? 1 : 0;
      if (!example.sequences.empty()) examples.push_back(std::move(example));
    }
    return examples;
  }

  /// Joins the texts, and cuts them into whole blocks.
  void add_blocks(const std::vector<Example>& texts, std::vector<Example>& blocks) {
    std::vector<TokenId> block;
    for (const Example& text : texts) {
      for (const TokenId token : text.sequences[0].tokens) {
        const std::vector<TokenId>& start = tokenizer_.start_tokens();
        block.push_back(block.size() < start.size() ? start[block.size()] : token);
        if (std::ssize(block) < options_.cutoff_len) continue;
        blocks.push_back({{{block, block}}});
        block.clear();
      }
    }
    left_over_ += std::ssize(block);
  }

  void report(const std::vector<Sample>& samples, const std::vector<Example>& examples,
              std::string_view purpose) const {
    for (int named = 0; const Sample& sample : samples) {
      if (!sample.problem.empty() && named++ < kMaxNamedRecords)
        log_warning("dropped a record: {}", sample.problem);
    }
    std::int64_t tokens = 0;
    for (const Example& example : examples) tokens += example.size();
    const std::string summary = fmt::format(
        "{}: {} examples of {} tokens in all, from {} records; {} cut to cutoff_len, {} dropped{}",
        purpose, examples.size(), tokens, samples.size(), cut_, dropped_,
        left_over_ > 0 ? fmt::format("; {} tokens fill no block", left_over_) : "");
    cut_ + dropped_ > 0 ? log_warning("{}", summary) : log_note("{}", summary);
  }

  const model::Model& model_;
  const tokenizer::Tokenizer& tokenizer_;
  const DataOptions& options_;
  ThreadPool& pool_;
  chat::ChatTemplate chat_;
  std::optional<ConversationEncoder> encoder_;
  TokenId end_token_;
  std::int64_t cut_ = 0, dropped_ = 0, left_over_ = 0;
};

}  // namespace

TrainingData load_data(const model::Model& model, const Job& job, ThreadPool& pool) {
  const DataOptions& options = job.data;
  ExampleMaker maker(model, options, pool);
  std::vector<Sample> training =
      samples_of(options.file.empty() ? datasets_named(options.dataset, options)
                                      : std::vector<DatasetInfo>{{options.file}},
                 job);
  std::vector<Sample> held_out =
      options.val_size > 0 ? split_off(training, options.val_size, job.seed)
                           : samples_of(datasets_named(options.eval_dataset, options), job);
  TrainingData data{maker.examples_of(std::move(training), "training"), {}, maker.trained_with()};
  if (!held_out.empty()) data.held_out = maker.examples_of(std::move(held_out), "held out");
  return data;
}

}  // namespace chaski::train
