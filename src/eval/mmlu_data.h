#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace chaski::eval {

inline constexpr std::string_view kLetters = "ABCD";

struct Question {
  std::string text;
  std::array<std::string, kLetters.size()> choices;
  char answer;
};

struct Subject {
  std::string name;
  std::vector<Question> shots;
  std::vector<Question> questions;
};

struct SubjectGroup {
  std::string_view name;
  std::string_view subjects;  ///< with spaces between
};

extern const std::array<SubjectGroup, 4> kSubjectGroups;

/// The tables in dev/ and test/, of all subjects.
std::vector<std::filesystem::path> question_files(const std::filesystem::path& folder);

/// Reads dev/NAME_dev.csv and test/NAME_test.csv for these subjects or groups, or else for all
/// that the folder has.
std::vector<Subject> read_subjects(const std::filesystem::path& folder,
                                   const std::vector<std::string>& names);

}  // namespace chaski::eval
