#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "chaski/error.h"
#include "report/html.h"
#include "report/plot.h"
#include "report/table.h"

namespace chaski::plan {

/// A job that no layout of a device runs. In a comparison it is a row, not the end.
class DoesNotFit : public Error {
 public:
  using Error::Error;
};

/// The bytes on one card.
struct MemoryBreakdown {
  struct Part {
    std::string name;
    std::uint64_t bytes;
    std::string arithmetic;
  };
  std::vector<Part> parts;

  std::uint64_t total() const;
  std::string text() const;
};

/// The plan for one model on one device, in each form.
struct Answer {
  std::string model, device;
  std::string problem;  ///< if there is no plan
  std::string text, json;
  std::vector<std::pair<std::string, std::string>> cells;  ///< under their headings
  std::vector<std::pair<std::string, double>> bars;        ///< under their plots' titles
  std::string headline;                                    ///< the answer in a sentence or two
  std::string command;                                     ///< that runs the job, if there is one
  MemoryBreakdown memory;
  /// Output tokens a second for each card, and milliseconds between tokens.
  std::vector<report::Plot::Point> latency_curve;
  std::optional<double> latency_limit;
};

inline constexpr std::string_view kCaution = "These are estimates, not measurements.";

report::Table table_of(const std::vector<Answer>& answers);

/// `format` is text, json, csv or markdown. A lone answer's text shows its arithmetic.
std::string printed(const std::vector<Answer>& answers, std::string_view format);

/// Such as "1 card" or "4 cards".
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace chaski::plan
