#include "eval/answer_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/random.h"
#include "base/system/files.h"
#include "eval/mmlu_protocols.h"
#include "text/python_strings.h"
#include "text/text_file.h"

namespace chaski::eval {
namespace {

std::string digest_of(const Subject& subject, int index) {
  const std::string prompt = prompt_for(Protocol::Ppl, subject, subject.questions[index],
                                        static_cast<int>(subject.shots.size()));
  std::uint64_t digest = index;
  for (const unsigned char byte : prompt) digest = random_bits(digest, byte);
  return fmt::format("{:016x}", digest);
}

}  // namespace

AnswerFile::AnswerFile(std::filesystem::path path, const Json& settings) : path_(std::move(path)) {
  if (path_.empty()) return;
  // A kill or a full disk may have cut even the first line short.
  std::error_code absent;
  const bool resumes = std::filesystem::is_regular_file(path_, absent) &&
                       !settings.dump().starts_with(read_file(path_));
  if (resumes) take_up(settings);
  stream_.open(path_, std::ios::binary | (resumes ? std::ios::app : std::ios::trunc));
  if (!resumes) write(settings);
}

const std::string* AnswerFile::find(const Subject& subject, int index) const {
  const auto found = answers_.find(digest_of(subject, index));
  return found != answers_.end() ? &found->second : nullptr;
}

void AnswerFile::add(const Subject& subject, int index, const std::string& answer) {
  const std::string digest = digest_of(subject, index);
  answers_[digest] = answer;
  if (path_.empty()) return;
  write({{"subject", subject.name},
         {"index", index},
         {"answer", answer},
         {"expected", std::string(1, subject.questions[index].answer)},
         {"digest", digest}});
}

void AnswerFile::take_up(const Json& settings) {
  const std::string text = text::read_text_file(path_);
  std::vector<std::string_view> lines = text::split(text, "\n");
  lines.pop_back();  // It is empty, or was cut short by a kill or a full disk.
  const Json saved = lines.empty() ? Json() : Json::parse(lines[0], nullptr, false);
  if (!saved.is_object() || !saved.contains("protocol"))
    fail("{} is no file of answers; choose another --output", path_.string());
  for (const auto& [key, value] : settings.items()) {
    if (const Json before = saved.value(key, value); before != value) {
      fail("{} holds answers for {} {}, not {}; delete it, or choose another --output",
           path_.string(), key, before.dump(), value.dump());
    }
  }
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (text::strip(lines[i]).empty()) continue;
    const std::string source = fmt::format("{}, line {}", path_.string(), i + 1);
    const Json line = parse_json(lines[i], source);
    const Fields fields(line, source);
    answers_[fields.require<std::string>("digest")] = fields.require<std::string>("answer");
  }
  std::error_code shown_by_the_next_write;
  std::filesystem::resize_file(path_, read_file(path_).rfind('\n') + 1, shown_by_the_next_write);
}

void AnswerFile::write(const Json& line) {
  if (!(stream_ << line.dump() << '\n' << std::flush))
    fail("cannot write {}: {}", path_.string(), last_system_error());
}

}  // namespace chaski::eval
