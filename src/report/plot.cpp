#include "report/plot.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/json_text.h"
#include "report/html.h"

namespace chaski::report {
namespace {

/// `plot` is what plot.js draws.
std::string figure_html(std::string_view title, const Json& plot, std::size_t pixels_high) {
  return fmt::format(
      "<figure><figcaption>{0}</figcaption><div style=\"height:{1}px\">"
      "<canvas role=\"img\" aria-label=\"{0}\" data-plot=\"{2}\"></canvas></div></figure>\n",
      escaped(title), pixels_high, escaped(json_text(plot)));
}

Json axis_named(const std::string& label) {
  return {{"title", {{"display", true}, {"text", label}}}};
}

std::string short_number(double value) {
  return value < 100 ? fmt::format("{:.3g}", value) : fmt::format("{:.0f}", value);
}

}  // namespace

std::string_view plot_script() {
  return
#include <plot_script.inc>
      ;
}

std::string Plot::html() const {
  Json plot{{"series", Json::array()}, {"x", axis_named(x_label)}, {"y", axis_named(y_label)}};
  for (const auto& [name, points] : series) {
    Json places = Json::array();
    for (const auto& [x, y] : points) places.push_back({{"x", x}, {"y", y}});
    plot["series"].push_back({{"name", name}, {"points", std::move(places)}});
  }
  if (limit) plot["limit"] = *limit;
  return figure_html(title, plot, 320);
}

std::string Bars::html() const {
  auto sorted = values;
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& bar) { return bar.second; });
  StackedBars plot{title};
  for (const auto& [name, value] : sorted) plot.bars.push_back({name, {{title, value}}});
  return plot.html();
}

std::string StackedBars::html() const {
  Json labels = Json::array(), parts = Json::array();
  std::vector<std::string> part_names;
  for (std::size_t row = 0; row < bars.size(); ++row) {
    double total = 0;
    for (const auto& [name, value] : bars[row].parts) {
      const std::size_t part = std::ranges::find(part_names, name) - part_names.begin();
      if (part == part_names.size()) {
        part_names.push_back(name);
        parts.push_back({{"name", bars.size() > 1 ? name : name + " " + short_number(value)},
                         {"values", std::vector<double>(bars.size())}});
      }
      parts[part]["values"][row] = value;
      total += value;
    }
    labels.push_back(Json::array({bars[row].name, short_number(total)}));
  }
  return figure_html(title, {{"names", labels}, {"parts", parts}}, 100 + 36 * bars.size());
}

}  // namespace chaski::report
