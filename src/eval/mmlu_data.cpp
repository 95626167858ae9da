#include "eval/mmlu_data.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/strings.h"
#include "text/csv.h"
#include "text/python_strings.h"

namespace chaski::eval {

const std::array<SubjectGroup, 4> kSubjectGroups = {{
    {"humanities",
     "formal_logic high_school_european_history high_school_us_history high_school_world_history "
     "international_law jurisprudence logical_fallacies moral_disputes moral_scenarios philosophy "
     "prehistory professional_law world_religions"},
    {"stem",
     "abstract_algebra anatomy astronomy college_biology college_chemistry "
     "college_computer_science college_mathematics college_physics computer_security "
     "conceptual_physics electrical_engineering elementary_mathematics high_school_biology "
     "high_school_chemistry high_school_computer_science high_school_mathematics "
     "high_school_physics high_school_statistics machine_learning"},
    {"social-science",
     "econometrics high_school_geography high_school_government_and_politics "
     "high_school_macroeconomics high_school_microeconomics high_school_psychology human_sexuality "
     "professional_psychology public_relations security_studies sociology us_foreign_policy"},
    {"other",
     "business_ethics clinical_knowledge college_medicine global_facts human_aging management "
     "marketing medical_genetics miscellaneous nutrition professional_accounting "
     "professional_medicine virology"},
}};

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTestSuffix = "_test.csv";

std::vector<Question> read_questions(const fs::path& path) {
  std::vector<Question> questions;
  for (const auto& [line, cells] : text::read_csv(path)) {
    if (cells.size() != kLetters.size() + 2) {
      fail(
          "{}, line {}: expected a question, four choices and a letter, separated by commas, but "
          "the number of cells is {}",
          path.string(), line, cells.size());
    }
    const std::string answer = to_upper(text::strip(cells.back()));
    if (answer.size() != 1 || kLetters.find(answer) == std::string::npos) {
      fail(
          "{}, line {}: the answer should be A, B, C or D, not \"{:.40}\"; the file takes no "
          "header",
          path.string(), line, cells.back());
    }
    questions.push_back({cells[0], {cells[1], cells[2], cells[3], cells[4]}, answer[0]});
  }
  return questions;
}

std::set<std::string> subjects_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / "test", absent)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(kTestSuffix) && !name.starts_with('.'))
      names.insert(name.substr(0, name.size() - kTestSuffix.size()));
  }
  if (names.empty())
    fail("--data should be MMLU's folder, but {} has no test/*_test.csv", folder.string());
  return names;
}

}  // namespace

std::vector<fs::path> question_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* part : {"dev", "test"}) {
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(folder / part, absent)) {
      if (entry.path().extension() == ".csv") files.push_back(entry.path());
    }
  }
  return files;
}

std::vector<Subject> read_subjects(const fs::path& folder, const std::vector<std::string>& names) {
  const std::set<std::string> present = subjects_in(folder);
  std::set<std::string> wanted = names.empty() ? present : std::set<std::string>();
  for (const std::string& name : names) {
    const auto* group = std::ranges::find(kSubjectGroups, name, &SubjectGroup::name);
    const std::string_view members = group != kSubjectGroups.end() ? group->subjects : name;
    for (const std::string_view member : text::split(members, " ")) wanted.emplace(member);
  }

  std::vector<Subject> subjects;
  for (const std::string& name : wanted) {
    if (!present.contains(name))
      fail("there is no subject \"{}\"; {} has {}", name, folder.string(),
           fmt::join(present, ", "));
    const fs::path test = folder / "test" / (name + "_test.csv");
    subjects.push_back(
        {name, read_questions(folder / "dev" / (name + "_dev.csv")), read_questions(test)});
    if (subjects.back().questions.empty()) fail("{} has no questions", test.string());
  }
  return subjects;
}

}  // namespace chaski::eval
