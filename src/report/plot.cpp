#include "report/plot.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include "report/html.h"

namespace chaski::report {
namespace {

constexpr std::array kColours = {"#2a7ab9", "#d9730d", "#2f9e6e", "#b5509c",
                                 "#8a8a8a", "#b89b1c", "#3fb0c0"};
constexpr double kLeft = 68, kRight = 505, kTop = 12, kBottom = 280;

/// From zero to a round number, between two places on the page.
class Axis {
 public:
  Axis(double most, double from, double to) : from_(from), to_(to) {
    const double min_step = (most > 0 ? most : 1) / 6;
    const double decade = std::pow(10, std::floor(std::log10(min_step)));
    for (const int digit : {10, 5, 2, 1}) {
      if (digit * decade >= min_step) step_ = digit * decade;
    }
    steps_ = std::max(1, static_cast<int>(std::ceil(most / step_)));
  }

  double place_of(double value) const { return from_ + (to_ - from_) * value / (step_ * steps_); }

  void for_each_tick(const auto& draw) const {
    for (int tick = 0; tick <= steps_; ++tick) draw(tick * step_, place_of(tick * step_));
  }

 private:
  double from_, to_;
  double step_ = 1;
  int steps_;
};

std::string line(double x1, double y1, double x2, double y2, std::string_view style) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" {}/>\n", x1, y1, x2, y2, style);
}

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  int angle = 0) {
  return fmt::format(
      "<text transform=\"translate({:.1f} {:.1f}) rotate({})\" text-anchor=\"{}\">{}</text>\n", x,
      y, angle, anchor, escaped(text));
}

std::string legend_entry(std::string_view colour, std::string_view name) {
  return fmt::format("<small><b style=\"color:{}\">●</b> {}</small> ", colour, escaped(name));
}

std::string grid(const Axis& x, const Axis& y) {
  constexpr std::string_view kFaint = "stroke=\"#8884\"";
  std::string svg;
  x.for_each_tick([&](double value, double at) {
    svg += line(at, kTop, at, kBottom, kFaint) +
           label(at, kBottom + 16, "middle", fmt::format("{:g}", value));
  });
  y.for_each_tick([&](double value, double at) {
    svg += line(kLeft, at, kRight, at, kFaint) +
           label(kLeft - 6, at + 4, "end", fmt::format("{:g}", value));
  });
  return svg;
}

}  // namespace

std::string Plot::html() const {
  Point most{0, limit.value_or(0)};
  for (const Series& one : series) {
    for (const Point& point : one.points)
      most = {std::max(most.x, point.x), std::max(most.y, point.y)};
  }
  const Axis x(most.x, kLeft, kRight), y(most.y, kBottom, kTop);
  std::string svg = grid(x, y) + label((kLeft + kRight) / 2, kBottom + 36, "middle", x_label) +
                    label(12, (kTop + kBottom) / 2, "middle", y_label, -90);
  if (limit) {
    const double at = y.place_of(*limit);
    svg += line(kLeft, at, kRight, at, R"(stroke="#d33" stroke-dasharray="6 4")") +
           label(kLeft + 4, at + 14, "start", "limit");
  }
  std::string legend;
  for (std::size_t index = 0; const auto& [name, points] : series) {
    const char* colour = kColours[index++ % kColours.size()];
    std::string places;
    for (const Point& point : points) {
      const Point at{x.place_of(point.x), y.place_of(point.y)};
      places += fmt::format("{:.1f},{:.1f} ", at.x, at.y);
      svg += fmt::format(
          "<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"4\" fill=\"{}\"><title>{:.4g}, {:.4g}</title>"
          "</circle>\n",
          at.x, at.y, colour, point.x, point.y);
    }
    svg += fmt::format("<polyline points=\"{}\" fill=\"none\" stroke=\"{}\"/>\n", places, colour);
    legend += legend_entry(colour, name);
  }
  return fmt::format(
      "<figure><figcaption>{}</figcaption>{}\n<svg viewBox=\"0 0 525 322\" role=\"img\">\n{}</svg>"
      "</figure>\n",
      escaped(title), legend, svg);
}

std::string Bars::html() const {
  constexpr double kStart = 200, kLength = 275, kPitch = 22;
  auto bars = values;
  std::ranges::stable_sort(bars, std::greater(), [](const auto& bar) { return bar.second; });
  std::string svg;
  double y = 0;
  for (const auto& [name, value] : bars) {
    const double end = kStart + kLength * value / bars[0].second;
    y += kPitch;
    svg += label(kStart - 6, y - 6, "end", name) +
           line(kStart, y - 10, end, y - 10,
                fmt::format(R"(stroke="{}" stroke-width="16")", kColours[0])) +
           label(end + 4, y - 6, "start", fmt::format("{:.0f}", value));
  }
  return fmt::format(
      "<figure><figcaption>{}</figcaption>\n<svg viewBox=\"0 0 525 {}\" "
      "role=\"img\">\n{}</svg></figure>\n",
      escaped(title), y + 4, svg);
}

std::string StackedBars::html() const {
  constexpr double kLength = 465, kPitch = 46;
  double longest = 0;
  for (const Bar& bar : bars) {
    double total = 0;
    for (const auto& [name, value] : bar.parts) total += value;
    longest = std::max(longest, total);
  }
  std::vector<std::string> names;
  std::string svg, legend;
  double y = 0;
  for (const Bar& bar : bars) {
    y += kPitch;
    double total = 0;
    for (const auto& [name, value] : bar.parts) {
      const std::size_t index = std::ranges::find(names, name) - names.begin();
      const char* colour = kColours[index % kColours.size()];
      if (index == names.size()) {
        names.push_back(name);
        legend +=
            legend_entry(colour, bars.size() > 1 ? name : fmt::format("{} {:.3g}", name, value));
      }
      svg += fmt::format(
          "<rect x=\"{:.1f}\" y=\"{}\" width=\"{:.1f}\" height=\"20\" fill=\"{}\"><title>{}: "
          "{:.3g}</title></rect>\n",
          kLength * total / longest, y - 22, kLength * value / longest, colour, escaped(name),
          value);
      total += value;
    }
    svg += label(0, y - 27, "start", bar.name) +
           label(kLength * total / longest + 4, y - 7, "start", fmt::format("{:.3g}", total));
  }
  return fmt::format(
      "<figure><figcaption>{}</figcaption>{}\n<svg viewBox=\"0 0 525 {}\" role=\"img\">\n{}</svg>"
      "</figure>\n",
      escaped(title), legend, y + 4, svg);
}

}  // namespace chaski::report
