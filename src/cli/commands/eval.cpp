#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/input_files.h"
#include "cli/output.h"
#include "eval/mmlu.h"
#include "eval/mmlu_data.h"
#include "eval/quality.h"

namespace chaski::cli {
namespace {

std::string json_of(const eval::Quality& quality) {
  nlohmann::ordered_json facts;
  const auto add = [&](const std::string& name, const eval::Estimate& estimate) {
    facts[name] = estimate.value;
    facts[name + "_error"] = estimate.error;
  };
  add("perplexity", quality.perplexity);
  if (const auto& comparison = quality.comparison) {
    add("reference_perplexity", comparison->reference_perplexity);
    add("kl", comparison->kl);
    facts.update({{"kl_median", comparison->median_kl},
                  {"kl_p99", comparison->p99_kl},
                  {"kl_max", comparison->max_kl}});
    add("top1_agreement", comparison->top1_agreement);
  }
  facts.update({{"tokens", quality.scored_tokens},
                {"windows", quality.windows},
                {"window_tokens", quality.window}});
  return facts.dump() + "\n";
}

std::string table_of(const eval::Quality& quality) {
  std::string table =
      fmt::format("tokens scored     {}, in {} windows of {}\nperplexity        {:.4f} ± {:.4f}\n",
                  quality.scored_tokens, quality.windows, quality.window, quality.perplexity.value,
                  quality.perplexity.error);
  if (!quality.comparison) return table;
  const auto& [reference, kl, median, p99, most, agreement] = *quality.comparison;
  table +=
      fmt::format("the reference's   {:.4f} ± {:.4f}; the model's is {:+.2f}%\n", reference.value,
                  reference.error, 100 * (quality.perplexity.value / reference.value - 1));
  table +=
      fmt::format("KL divergence     {:.6f} ± {:.6f}; median {:.6f}, 99% {:.6f}, largest {:.6f}\n",
                  kl.value, kl.error, median, p99, most);
  return table + fmt::format("top-1 agreement   {:.2f}% ± {:.2f}\n", 100 * agreement.value,
                             100 * agreement.error);
}

std::string json_of(const eval::MmluScores& scores) {
  nlohmann::ordered_json facts;
  for (const auto& [name, questions, percent] : scores.groups) facts[name] = percent;
  facts["questions"] = scores.groups.back().questions;
  for (const auto& [name, questions, percent] : scores.subjects) facts["subjects"][name] = percent;
  return facts.dump() + "\n";
}

std::string table_of(const eval::MmluScores& scores) {
  std::string table = fmt::format("{:40}{:>9}{:>9}", "subject", "questions", "% right");
  for (const auto* part : {&scores.subjects, &scores.groups}) {
    table += "\n";
    for (const auto& [name, questions, percent] : *part)
      table += fmt::format("{:40}{:9}{:9.2f}\n", name, questions, percent);
  }
  return table;
}

class Eval final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("measure", measure_,
                     "mmlu, perplexity (or ppl), or kl to compare with a reference");
    flags.toggle("--json", json_, "Print one JSON object");
    flags.heading("For mmlu");
    flags.value("--data", mmlu_.data, "The folder with dev/ and test/");
    flags.value("--protocol", mmlu_.protocol, "OpenCompass's ppl or gen");
    flags.words("--subjects", mmlu_.subjects, "Subjects or groups, with commas; default: all");
    flags.value("--limit", mmlu_.limit, "Only so many questions of each subject");
    flags.value("--shots", mmlu_.shots, "Examples before each question");
    flags.value("--max-seq-len", mmlu_.max_seq_len, "A longer prompt loses its last examples");
    flags.value("--max-out-len", mmlu_.max_out_len, "Maximum tokens in a reply, for gen");
    flags.value("-o,--output", mmlu_.output, "Keep the answers there, and resume from them");
    flags.heading("For perplexity and kl");
    flags.value("-f,--file,--input-file", text_.file,
                "A text, read in windows of -c tokens (512), or chat records");
    declare_chat_template(flags, text_.chat_template);
    flags.value("--chunks", text_.chunks, "Stop after this many windows");
    flags.toggle("--second-half", text_.second_half,
                 "Score only each window's second half, as llama.cpp does");
    flags.value("--reference", reference_, "For kl; default: the model without its rounding flags");
    engine_.declare(flags);
  }

  void run() override {
    EngineOptions options = engine_.settle();
    options.generation_config = "vllm";  // No measure uses the checkpoint's sampling defaults.
    if (measure_ == "ppl") measure_ = "perplexity";
    if (measure_ != "mmlu" && measure_ != "perplexity" && measure_ != "kl")
      fail("say what to measure: chaski eval mmlu, chaski eval perplexity, or chaski eval kl");
    if (measure_ != "kl" && !reference_.empty()) fail("--reference is for chaski eval kl");
    if (measure_ == "mmlu") {
      if (text_ != eval::TextOptions())
        fail("--file and the flags listed with it are not for mmlu, which reads --data");
      std::vector<FlagPath> inputs = engine_inputs(options);
      for (const auto& file : eval::question_files(mmlu_.data)) inputs.push_back({"--data", file});
      check_outputs({{"--output", mmlu_.output}}, inputs);
      const eval::MmluScores scores = eval::run_mmlu(mmlu_, options);
      return print(json_ ? json_of(scores) : table_of(scores));
    }
    if (mmlu_ != eval::MmluOptions())
      fail("--data and the flags listed with it are for chaski eval mmlu");
    options.enable_prefix_caching = false;  // No window would reuse another.
    const eval::Quality quality = eval::measure_quality(
        text_, options, measure_ == "kl" ? std::optional(reference_for(options)) : std::nullopt);
    print(json_ ? json_of(quality) : table_of(quality));
  }

 private:
  ModelOptions reference_for(const ModelOptions& options) const {
    if (!reference_.empty())
      return {.model = reference_,
              .tokenizer = options.tokenizer,
              .offline = options.offline,
              .dtype = options.dtype,
              .generation_config = options.generation_config};
    if (options.quantization.empty() && options.kv_cache_dtype == "auto") {
      fail(
          "name what to compare with: --reference, or else --quantization or --kv-cache-dtype to "
          "compare the model with itself");
    }
    return {.model = options.model,
            .tokenizer = options.tokenizer,
            .revision = options.revision,
            .offline = options.offline,
            .load_format = options.load_format,
            .dtype = options.dtype,
            .hf_overrides = options.hf_overrides,
            .generation_config = options.generation_config};
  }

  std::string measure_;
  eval::MmluOptions mmlu_;
  eval::TextOptions text_;
  std::string reference_;
  bool json_ = false;
  EngineFlags engine_;
};

}  // namespace

std::unique_ptr<Command> eval_command() {
  return std::make_unique<Eval>();
}

}  // namespace chaski::cli
