#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace chaski::text {

struct CsvRow {
  int line;  ///< where it starts, from 1
  std::vector<std::string> cells;
};

/// The rows that are not blank.
std::vector<CsvRow> read_csv(const std::filesystem::path& path);
/// The same for a file whose first row names its columns. That row also shows whether commas,
/// semicolons or tabs separate the cells, and whether a space follows each.
std::vector<CsvRow> read_csv_with_header(const std::filesystem::path& path);

/// With its line ending. Text that a spreadsheet would run as a formula gets an apostrophe.
std::string csv_line(std::span<const std::string> cells);

}  // namespace chaski::text
