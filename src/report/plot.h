#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace chaski::report {

/// Chart.js and plot.js. A page that has it draws the plots below, and can call `drawPlot`.
std::string_view plot_script();

/// Lines through points, on axes that start at zero.
struct Plot {
  struct Point {
    double x, y;
  };
  struct Series {
    std::string name;
    std::vector<Point> points;
  };

  std::string title;
  std::string x_label, y_label;
  std::vector<Series> series;
  std::optional<double> limit;  ///< of y, drawn as a dashed line

  std::string html() const;
};

/// A bar for each name, longest first.
struct Bars {
  std::string title;
  std::vector<std::pair<std::string, double>> values;

  std::string html() const;
};

/// A bar for each name, made of parts. Parts of one name have one colour.
struct StackedBars {
  struct Bar {
    std::string name;
    std::vector<std::pair<std::string, double>> parts;
  };

  std::string title;
  std::vector<Bar> bars;

  std::string html() const;
};

}  // namespace chaski::report
