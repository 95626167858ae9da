#include "eval/mmlu.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "eval/answer_file.h"
#include "eval/mmlu_protocols.h"
#include "text/python_strings.h"

namespace chaski::eval {
namespace {

constexpr int kLargest = 1 << 24;
// An interruption loses at most these.
constexpr std::size_t kQuestionsAtOnce = 128;

std::vector<Subject> subjects_for(const MmluOptions& options) {
  if (options.data.empty()) fail("give --data, MMLU's folder with dev/ and test/");
  check_choice("--protocol", options.protocol, {"ppl", "gen"});
  check_flag("--limit", options.limit, 1, kLargest);
  check_flag("--shots", options.shots, 0, kLargest);
  check_flag("--max-seq-len", options.max_seq_len, 2, kLargest);
  check_flag("--max-out-len", options.max_out_len, 1, kLargest);
  if (options.protocol == "ppl" && options.max_out_len != MmluOptions().max_out_len)
    fail("--max-out-len is for --protocol gen");
  std::vector<Subject> subjects = read_subjects(options.data, options.subjects);
  for (auto& [name, shots, questions] : subjects) {
    if (std::ssize(shots) < options.shots)
      fail("dev/{}_dev.csv has {} questions; lower --shots", name, shots.size());
    questions.resize(std::min<std::size_t>(questions.size(), options.limit.value_or(kLargest)));
  }
  return subjects;
}

Json settings_of(const MmluOptions& options, const EngineOptions& engine) {
  return {{"format_version", 1},
          {"protocol", options.protocol},
          {"shots", options.shots},
          {"max_seq_len", std::min(options.max_seq_len, engine.max_model_len.value_or(kLargest))},
          {"max_out_len", options.max_out_len},
          {"model", engine.model},
          {"revision", engine.revision},
          {"tokenizer", engine.tokenizer},
          {"lora", engine.lora},
          {"quantization_param_path", engine.quantization_param_path},
          {"hf_overrides", engine.hf_overrides},
          {"load_format", engine.load_format},
          {"quantization", engine.quantization},
          {"dtype", engine.dtype},
          {"kv_cache_dtype", engine.kv_cache_dtype}};
}

std::vector<const Question*> unanswered(const Subject& subject, const AnswerFile& answers) {
  std::vector<const Question*> open;
  for (int index = 0; index < std::ssize(subject.questions); ++index) {
    if (answers.find(subject, index) == nullptr) open.push_back(&subject.questions[index]);
  }
  return open;
}

void answer_all(const std::vector<Subject>& subjects, const Asking& asking,
                const EngineOptions& engine_options, AnswerFile& answers) {
  std::size_t total = 0, done = 0;
  for (const Subject& subject : subjects) {
    total += subject.questions.size();
    done += subject.questions.size() - unanswered(subject, answers).size();
  }
  if (done > 0) log_note("{} of the {} questions were answered before", done, total);
  if (done == total) return;

  Engine engine(engine_options);
  Progress progress("questions", total, Progress::Unit::Items);
  for (const Subject& subject : subjects) {
    const std::vector<const Question*> open = unanswered(subject, answers);
    for (std::span rest(open); !rest.empty();) {
      const std::span some = rest.first(std::min(kQuestionsAtOnce, rest.size()));
      const std::vector<std::string> given = ask(engine, asking, subject, some, [&](double share) {
        progress.set(done + static_cast<std::size_t>(share * some.size()));
      });
      for (std::size_t i = 0; i < some.size(); ++i)
        answers.add(subject, static_cast<int>(some[i] - subject.questions.data()), given[i]);
      done += some.size();
      rest = rest.subspan(some.size());
    }
  }
}

Score score_of(const Subject& subject, const AnswerFile& answers) {
  const auto questions = static_cast<int>(subject.questions.size());
  int right = 0;
  for (int index = 0; index < questions; ++index)
    right +=
        *answers.find(subject, index) == std::string(1, subject.questions[index].answer) ? 1 : 0;
  return {subject.name, questions, 100.0 * right / questions};
}

Score mean_of(std::string name, const std::vector<Score>& scores, bool by_question) {
  Score mean{std::move(name)};
  for (const Score& score : scores) {
    mean.questions += score.questions;
    mean.percent += score.percent * (by_question ? score.questions : 1);
  }
  mean.percent /= by_question ? mean.questions : std::ssize(scores);
  return mean;
}

}  // namespace

MmluScores run_mmlu(const MmluOptions& options, const EngineOptions& engine_options) {
  const std::vector<Subject> subjects = subjects_for(options);
  AnswerFile answers(options.output, settings_of(options, engine_options));
  answer_all(subjects,
             {options.protocol == "ppl" ? Protocol::Ppl : Protocol::Gen, options.shots,
              options.max_seq_len, options.max_out_len},
             engine_options, answers);

  MmluScores scores;
  for (const Subject& subject : subjects) scores.subjects.push_back(score_of(subject, answers));
  for (const SubjectGroup& group : kSubjectGroups) {
    const std::vector<std::string_view> names = text::split(group.subjects, " ");
    std::vector<Score> members = scores.subjects;
    std::erase_if(members,
                  [&](const Score& one) { return std::ranges::count(names, one.name) == 0; });
    if (!members.empty())
      scores.groups.push_back(mean_of(fmt::format("mmlu-{}", group.name), members, false));
  }
  scores.groups.push_back(mean_of("mmlu", scores.subjects, false));
  scores.groups.push_back(mean_of("mmlu-weighted", scores.subjects, true));
  return scores;
}

}  // namespace chaski::eval
