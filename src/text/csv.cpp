#include "text/csv.h"

#include <algorithm>
#include <charconv>
#include <memory>

#include <csv.h>

#include "base/error.h"
#include "text/python_strings.h"
#include "text/text_file.h"

namespace chaski::text {
namespace {

struct Reading {
  std::vector<CsvRow> rows;
  CsvRow row{1, {}};
  int line = 0;
};

void on_cell(void* bytes, std::size_t size, void* reading) {
  static_cast<Reading*>(reading)->row.cells.emplace_back(
      std::string_view(static_cast<const char*>(bytes), size));
}

void on_row(int /*ending*/, void* context) {
  auto& [rows, row, line] = *static_cast<Reading*>(context);
  if (!std::ranges::all_of(row.cells, [](const auto& cell) { return strip(cell).empty(); }))
    rows.push_back(std::move(row));
  row = {line + 1, {}};
}

bool is_formula(std::string_view cell) {
  double number = 0;
  return cell.find_first_of("=+-@\t\r") == 0 &&
         std::from_chars(cell.begin(), cell.end(), number).ptr != cell.end();
}

std::vector<CsvRow> parse_csv(std::string_view text, char separator, bool trims,
                              const std::filesystem::path& path) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> buffer(&parser, csv_free);
  csv_set_delim(&parser, separator);
  if (!trims) csv_set_space_func(&parser, [](unsigned char) { return 0; });
  Reading reading;
  const auto feed = [&](std::string_view part) {
    return csv_parse(&parser, part.data(), part.size(), on_cell, on_row, &reading) == part.size();
  };
  const bool is_sound = std::ranges::all_of(split(text, "\n"), [&](std::string_view line) {
    ++reading.line;
    return feed(line) && feed("\n");
  });
  if (!is_sound || csv_fini(&parser, on_cell, on_row, &reading) != 0) {
    fail("{}, line {}: a quotation mark is out of place, or the cells are not separated by commas",
         path.string(), reading.row.line);
  }
  return std::move(reading.rows);
}

}  // namespace

std::vector<CsvRow> read_csv(const std::filesystem::path& path) {
  return parse_csv(read_text_file(path), ',', false, path);
}

std::vector<CsvRow> read_csv_with_header(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  const std::string_view start = strip_left(text), header = start.substr(0, start.find('\n'));
  const char separator = std::ranges::max(
      {',', ';', '\t'}, {}, [&](char own) { return std::ranges::count(header, own); });
  return parse_csv(text, separator,
                   header.find(std::string{separator, ' '}) != std::string_view::npos, path);
}

std::string csv_line(std::span<const std::string> cells) {
  std::string line;
  for (const char* separator = ""; const std::string& cell : cells) {
    std::string text = is_formula(cell) ? "'" + cell : cell;
    if (text.find_first_of(",\"\r\n") != std::string::npos) {
      std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), '\0');
      csv_write(quoted.data(), quoted.size(), text.data(), text.size());
      text = std::move(quoted);
    }
    line += std::exchange(separator, ",") + text;
  }
  return line + "\r\n";
}

}  // namespace chaski::text
