#include "train/resuming.h"

#include <bit>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "train/output/output_folder.h"

namespace chaski::train {
namespace {

/// Its result is stored in checkpoints, so it must never change.
class Digest {
 public:
  void add(std::uint64_t value) { state_ = random_bits(state_, value); }
  std::string text() const { return fmt::format("{:016x}", state_); }

 private:
  std::uint64_t state_ = 0;
};

std::string digest_of(const std::vector<Example>& examples) {
  Digest digest;
  for (const Example& example : examples) {
    digest.add(example.sequences.size());
    for (const Sequence& sequence : example.sequences) {
      digest.add(sequence.size());
      for (const TokenId token : sequence.tokens) digest.add(token);
      for (const TokenId label : sequence.labels) digest.add(label);
    }
  }
  return digest.text();
}

std::string digest_of(const Method& method) {
  Digest digest;
  for (const auto& [module, rank, scale] : method.adapted) {
    for (const char letter : module) digest.add(static_cast<unsigned char>(letter));
    digest.add(rank);
    digest.add(std::bit_cast<std::uint32_t>(scale));
  }
  return digest.text();
}

std::vector<Setting> settings_of(const model::Model& model, const PreparedJob& prepared) {
  const Job& job = prepared.job;
  const ScheduleOptions& schedule = job.schedule;
  const auto number = [](auto value) { return fmt::format("{}", value); };
  return {{"the model", fingerprint_of(model)},
          {"finetuning_type", job.is_full ? "full" : "lora"},
          {"the adapter's targets, rank or alpha", digest_of(prepared.method)},
          {"lora_dropout", number(prepared.method.dropout)},
          {"the examples", digest_of(prepared.data.training)},
          {"the examples in an update",
           number(std::int64_t{1} * schedule.batch_size * schedule.accumulation * job.ranks)},
          {"disable_shuffling", number(!schedule.shuffles)},
          {"seed", number(job.seed)},
          {"learning_rate", number(schedule.learning_rate)},
          {"lr_scheduler_type", schedule.lr_scheduler_type},
          {"the warm-up", number(schedule.warmup)},
          {"adam_beta1", number(job.adam.beta1)},
          {"adam_beta2", number(job.adam.beta2)},
          {"adam_epsilon", number(job.adam.epsilon)},
          {"weight_decay", number(job.adam.weight_decay)},
          {"max_grad_norm", number(job.adam.max_grad_norm)}};
}

}  // namespace

std::string fingerprint_of(const model::Model& model) {
  Digest digest;
  for (const model::LayerWeights& layer : model.weights.layers) {
    const quant::WeightRows& matrix = *layer.at(model::Part::Qkv).segments[0];
    std::vector<float> row(matrix.columns());
    dequantize_row(matrix, 0, row);
    for (const float weight : row) digest.add(std::bit_cast<std::uint32_t>(weight));
  }
  return digest.text();
}

void start_or_resume(const model::Model& model, PreparedJob& prepared) {
  const std::vector<Setting> settings = settings_of(model, prepared);
  prepared.checkpoint = checkpoint_to_resume(prepared.job.output);
  if (prepared.checkpoint.empty()) {
    prepared.state = {settings};
    return;
  }
  prepared.state = read_run_state(prepared.checkpoint);
  for (const auto& [name, value] : prepared.state.settings) {
    const auto own = std::ranges::find(settings, name, &Setting::name);
    if (own != settings.end() && own->value != value)
      fail(
          "{} is of a job that differs in {}; to start again, give another output_dir or "
          "overwrite_output_dir=true",
          prepared.checkpoint, name);
  }
  const Job& job = prepared.job;
  const int total =
      Schedule(job.schedule, std::ssize(prepared.data.training), job.ranks, job.seed).total_steps();
  if (prepared.state.step > total)
    fail("{} is past the job's {} updates; raise num_train_epochs or max_steps",
         prepared.checkpoint, total);
  log_note("resuming from {}", prepared.checkpoint);
}

}  // namespace chaski::train
