#include "train/trainer.h"

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "model/footprint.h"
#include "train/data/passes.h"
#include "train/memory.h"
#include "train/network/network.h"
#include "train/output/logs.h"
#include "train/output/output_folder.h"
#include "train/output/weight_files.h"

namespace chaski::train {
namespace {

namespace fs = std::filesystem;
using State = Optimizer::State;

constexpr std::array kMomentFiles = {std::pair(State::FirstMoments, "exp_avg.safetensors"),
                                     std::pair(State::SecondMoments, "exp_avg_sq.safetensors")};

Workspace::Settings settings_for(const PreparedJob& prepared, int threads) {
  int longest_sequence = 0, longest_example = 0;
  for (const std::vector<Example>* examples : {&prepared.data.training, &prepared.data.held_out}) {
    for (const Example& example : *examples) {
      longest_example = std::max(longest_example, example.size());
      for (const Sequence& sequence : example.sequences)
        longest_sequence = std::max(longest_sequence, sequence.size());
    }
  }
  const ScheduleOptions& schedule = prepared.job.schedule;
  const auto examples =
      std::min<std::int64_t>(std::ssize(prepared.data.training),
                             std::int64_t{1} * schedule.batch_size * schedule.accumulation);
  return {pass_tokens(longest_sequence, longest_example * examples), threads, prepared.job.rounds};
}

void check_fit(const MemoryPlan& plan, const Job& job, std::uint64_t room) {
  if (plan.total() <= room) return;
  fail(
      "the job needs {} ({} of frozen weights, {} for what is trained and {} of activations), but "
      "{} is available; "
      "try {}{}{}a lower cutoff_len",
      format_bytes(plan.total()), format_bytes(plan.frozen_bytes),
      format_bytes(plan.parameter_bytes + plan.moment_bytes), format_bytes(plan.activation_bytes),
      format_bytes(room), job.is_full ? "finetuning_type=lora, " : "",
      job.keeps_all_layers ? "disable_gradient_checkpointing=false, " : "",
      job.is_full || job.model.quantization == "w4a16" ? "or " : "a base of 4 bits, or ");
}

class Trainer {
 public:
  Trainer(PreparedJob prepared, const model::Model& model, const Resources& resources)
      : prepared_(std::move(prepared)),
        job_(prepared_.job),
        state_(prepared_.state),
        model_(model),
        ranks_(resources.ranks),
        names_(names_for_training(model, job_.is_full)),
        kernels_(backend::cpu::choose_kernels(job_.isa)),
        settings_(settings_for(prepared_, job_.threads.value_or(resources.threads))),
        layout_{settings_.max_tokens, ranks_ != nullptr ? ranks_->rank() : 0, job_.ranks},
        plan_(checked_plan(resources.memory)),
        schedule_(job_.schedule, std::ssize(prepared_.data.training), job_.ranks, job_.seed),
        threads_(settings_.threads),
        workspace_(kernels_, &threads_, settings_),
        network_(model, names_, prepared_.method, workspace_),
        optimizer_(network_.weights().parameters(), job_.adam, workspace_, ranks_),
        files_(job_, model, names_, prepared_.method, network_.weights().parameters()) {}

  void run() {
    load();
    if (layout_.rank == 0) logs_.emplace(job_, schedule_, state_);
    progress_.emplace("training", schedule_.total_steps(), Progress::Unit::Items);
    const ScheduleOptions& options = job_.schedule;
    if (options.evaluates_on_start && state_.step == 0) evaluate();
    while (state_.step < schedule_.total_steps()) {
      const LogEntry entry = update();
      const bool is_last = state_.step == schedule_.total_steps();
      if (schedule_.is_due(options.logging, state_.step) ||
          (options.logs_first_step && state_.step == 1))
        log_updates(entry);
      if (schedule_.is_due(options.evaluation, state_.step) || is_last) evaluate();
      if (schedule_.is_due(options.saving, state_.step)) save_checkpoint();
    }
    progress_.reset();
    if (!logs_) return;
    add_files(job_.output, [&](const fs::path& folder) {
      write_weights(folder);
      logs_->write_results(folder, std::ssize(prepared_.data.training));
    });
    log_note("trained on {} tokens in {}, {:.0f} a second", state_.tokens,
             clock_time(state_.seconds), state_.tokens / state_.seconds);
  }

 private:
  MemoryPlan checked_plan(std::uint64_t room) const {
    const MemoryPlan plan =
        plan_memory(model_, names_, prepared_.method, kernels_, settings_, settings_.max_tokens,
                    {room, job_.ranks, job_.keeps_all_layers});
    check_fit(plan, job_, room);
    return plan;
  }

  void load() {
    log_note(
        "{} of {} parameters: {} updates of {} examples; {} kernels in {}, {} × {} threads, about "
        "{} each",
        job_.is_full ? "full training" : "LoRA", plan_.trained_parameters, schedule_.total_steps(),
        schedule_.examples_per_update(), kernels_.name, workspace_.rounds() ? "int16" : "float32",
        job_.ranks, threads_.size(), format_bytes(plan_.total()));
    network_.weights().load({kernels_, threads_});
    const fs::path checkpoint = prepared_.checkpoint;
    optimizer_.import_state(
        State::Values, [&] { checkpoint.empty() ? files_.read_start() : files_.read(checkpoint); });
    if (checkpoint.empty()) return;
    for (const auto& [state, name] : kMomentFiles)
      optimizer_.import_state(state, [&, name = name] { files_.read_moments(checkpoint / name); });
    last_checkpoint_ = state_.step;
  }

  /// Each rank's values, added up in the order of the ranks.
  std::vector<double> summed(std::vector<double> own) const {
    if (ranks_ == nullptr) return own;
    const std::vector<double> all = ranks_->gathered<double>(own);
    std::ranges::fill(own, 0);
    for (std::size_t i = 0; i < all.size(); ++i) own[i % own.size()] += all[i];
    return own;
  }

  LogEntry entry_now(bool is_evaluation, double loss) const {
    return {is_evaluation,  state_.step,   schedule_.epochs_after(state_.step),
            state_.seconds, state_.tokens, loss};
  }

  /// The loss is the mean over all the update's labelled tokens, on all ranks.
  LogEntry update() {
    const Stopwatch time;
    const int step = state_.step + 1;
    const Passes own = passes_of(prepared_.data.training, schedule_.examples_of(step), layout_,
                                 random_bits(~job_.seed, step));
    double loss = 0;
    for (const Pass& pass : own.passes) {
      for (const float term :
           network_.train(pass, 1 / static_cast<float>(own.targets), plan_.kept_layers))
        loss += term;
    }
    loss = summed({loss})[0] / own.targets;
    const double norm = optimizer_.sum_gradients(), rate = schedule_.rate_of(step);
    if (!std::isfinite(loss) || !std::isfinite(norm))
      fail(
          "update {} has a loss of {} and a gradient norm of {}, so the run stops{}; lower "
          "learning_rate",
          step, loss, norm,
          last_checkpoint_ > 0 ? fmt::format(", and checkpoint-{} stays", last_checkpoint_) : "");
    optimizer_.update(step, rate, norm);

    state_.step = step;
    state_.tokens += own.tokens;
    state_.seconds += time.seconds();
    state_.loss_sum += loss;
    state_.unlogged_loss_sum += loss;
    ++state_.unlogged_steps;
    progress_->describe(
        fmt::format(", loss {:.4f}, rate {:.1e}, {:.0f} tokens/s, {} left", loss, rate,
                    state_.tokens / state_.seconds,
                    clock_time(state_.seconds * (schedule_.total_steps() - step) / step)));
    progress_->set(step);
    LogEntry entry = entry_now(false, loss);
    entry.gradient_norm = norm;
    entry.rate = rate;
    return entry;
  }

  void log(const LogEntry& entry) {
    state_.history.push_back(entry);
    if (logs_) logs_->append();
  }

  void log_updates(LogEntry last) {
    last.loss =
        std::exchange(state_.unlogged_loss_sum, 0) / std::exchange(state_.unlogged_steps, 0);
    log(last);
  }

  /// As in transformers, the loss is the mean over the examples of their batches' losses.
  void evaluate() {
    const std::vector<Example>& examples = prepared_.data.held_out;
    const int count = std::ssize(examples), batch = job_.schedule.eval_batch_size;
    if (count == 0) return;
    const Stopwatch time;
    const Passes own = passes_of(examples, quant::Range{0, count}.members(), layout_, std::nullopt);
    std::vector<double> sums(divide_up(count, batch)), targets(sums.size());
    for (std::size_t index = 0; index < own.passes.size(); ++index) {
      const std::vector<float> losses = network_.evaluate(own.passes[index]);
      for (int place = 0; const quant::Range sequence : own.passes[index].sequences) {
        double& sum = sums[own.owners[index][place++] / batch];
        sum =
            std::accumulate(losses.begin() + sequence.first, losses.begin() + sequence.end(), sum);
      }
    }
    sums = summed(sums);
    for (int index = 0; index < count; ++index) {
      for (const Sequence& sequence : examples[index].sequences)
        targets[index / batch] += sequence.targets();
    }
    double loss = 0;
    for (int index = 0; index < count; ++index)
      loss += sums[index / batch] / targets[index / batch] / count;
    if (!std::isfinite(loss))
      fail("after update {} the held-out loss is {}, so the run stops; lower learning_rate",
           state_.step, loss);
    state_.seconds += time.seconds();
    progress_->hide();
    log_note("held-out loss after {} updates: {:.4f}", state_.step, loss);
    log(entry_now(true, loss));
  }

  void write_weights(const fs::path& folder) {
    const std::span values = network_.weights().parameters().values();
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail("after update {} a weight is not a number, so it is not saved; lower learning_rate",
           state_.step);
    files_.write(folder, prepared_.data.trained_with, threads_);
    logs_->write_state(folder,
                       footprint_of(model_.spec, model_.weights, model_.cache_type).parameters);
  }

  void save_checkpoint() {
    const bool can_resume = !job_.output.save_only_model;
    const auto export_moments = [&](const fs::path& folder) {
      for (const auto& [state, name] :
           std::span(kMomentFiles).first(can_resume ? kMomentFiles.size() : 0))
        optimizer_.export_state(state, [&, name = name] { files_.write_moments(folder / name); });
    };
    if (!logs_) return export_moments({});
    add_checkpoint(job_.output, state_.step, [&](const fs::path& folder) {
      export_moments(folder);
      write_weights(folder);
      if (can_resume) write_run_state(state_, folder);
    });
    last_checkpoint_ = state_.step;
  }

  PreparedJob prepared_;
  const Job& job_;
  RunState& state_;
  const model::Model& model_;
  parallel::Group* ranks_;
  model::TensorNames names_;
  const backend::cpu::Kernels& kernels_;
  Workspace::Settings settings_;
  PassLayout layout_;
  MemoryPlan plan_;
  Schedule schedule_;
  ThreadPool threads_;
  Workspace workspace_;
  Network network_;
  Optimizer optimizer_;
  WeightFiles files_;
  std::optional<Logs> logs_;  ///< on the first rank
  std::optional<Progress> progress_;
  int last_checkpoint_ = 0;
};

}  // namespace

void run_updates(PreparedJob prepared, const model::Model& model, const Resources& resources) {
  Trainer(std::move(prepared), model, resources).run();
}

}  // namespace chaski::train
