#include "train/train.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/system/environment.h"
#include "base/system/host_limits.h"
#include "model/lora/stored_adapter.h"
#include "parallel/packing.h"
#include "train/output/output_folder.h"
#include "train/resuming.h"

namespace chaski::train {
namespace {

model::Model open_base(const Job& job) {
  ModelOptions options = job.model;
  options.generation_config = "vllm";  // Nothing is sampled.
  options.task = "generate";
  options.quantization.clear();
  model::Model model = model::open_model(options);
  if (!job.model.quantization.empty() && !model.weights.typical().is_float())
    fail("{} holds {} weights already; leave out quantization_bit", options.model,
         model.weights.typical().shape().format);
  options.quantization = job.model.quantization;
  if (!options.quantization.empty()) model = model::open_model(options);
  if (model::has_adapter(model.path))
    fail("{} has an adapter beside its weights; merge it first, with chaski convert --lora",
         options.model);
  return without_draft_head(std::move(model));
}

Method method_for(const model::Model& model, const Job& job) {
  const model::TensorNames names = names_for_training(model, job.is_full);
  if (job.is_full) return full_method(model);
  if (job.adapter.empty()) return lora_method(model, names, job.lora);
  log_note("the adapter's own targets, ranks and alphas are used");
  return lora_method(model, names, model::open_stored_adapter(job.adapter, job.model.offline),
                     static_cast<float>(job.lora.dropout));
}

TrainingData data_for(const model::Model& model, const Job& job) {
  ThreadPool pool(job.threads.value_or(usable_cores()));
  TrainingData data = load_data(model, job, pool);
  for (const std::vector<Example>* examples : {&data.training, &data.held_out}) {
    for (const Example& example : *examples) {
      for (const Sequence& sequence : example.sequences) {
        if (sequence.size() > model.spec.longest_context())
          fail("an example has {} tokens, but the model's context is {}; lower cutoff_len",
               sequence.size(), model.spec.longest_context());
      }
    }
  }
  return data;
}

}  // namespace

int ranks_of_mpirun() {
  return std::stoi(environment("OMPI_COMM_WORLD_SIZE").value_or("1"));
}

void train(const Job& job) {
  const model::Model model = open_base(job);
  PreparedJob prepared{job, method_for(model, job), data_for(model, job)};
  const parallel::Descriptor lock = claim_output_folder(job, model.path);
  start_or_resume(model, prepared);
  if (job.ranks == 1 && ranks_of_mpirun() == 1)
    return run_updates(std::move(prepared), model, {nullptr, usable_cores(), available_memory()});
  const parallel::Bytes argument = parallel::pack(prepared, fingerprint_of(model), is_quiet());
  prepared = {};
  engine::run_rank_task(job.ranks, argument);
}

void run_as_rank(parallel::Bytes argument, const engine::RankResources& resources) {
  auto [prepared, fingerprint, is_driver_quiet] = [&] {
    parallel::Unpacker message(std::move(argument));
    return std::tuple{message.next<PreparedJob>(), message.next<std::string>(),
                      message.next<bool>()};
  }();
  const QuietThread quiet(is_driver_quiet || resources.all_ranks.rank() > 0);
  const model::Model model = open_base(prepared.job);
  if (fingerprint_of(model) != fingerprint)
    fail("its {} is not the model that the first host has", model.options.model);
  run_updates(std::move(prepared), model,
              {&resources.all_ranks, resources.threads, resources.memory});
}

void for_each_example_line(const Job& job, const std::function<void(const std::string&)>& visit) {
  const model::Model model = open_base(job);
  const TrainingData data = data_for(model, job);
  for (const std::vector<Example>* examples : {&data.training, &data.held_out}) {
    for (int number = 0; const Example& example : *examples) {
      for (const auto& [tokens, labels] : example.sequences) {
        std::vector<TokenId> learnt = labels;
        std::erase(learnt, kNoLabel);
        visit(nlohmann::ordered_json{{"example", number},
                                     {"held_out", examples == &data.held_out},
                                     {"text", model.tokenizer->decode(tokens, false)},
                                     {"labelled_text", model.tokenizer->decode(learnt, false)},
                                     {"input_ids", tokens},
                                     {"labels", labels}}
                  .dump());
      }
      ++number;
    }
  }
}

}  // namespace chaski::train
