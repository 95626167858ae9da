#include "report/html.h"

#include <fmt/format.h>

#include "report/plot.h"

namespace chaski::report {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
.table { overflow-x: auto; margin: 1.5rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #8884; }
td { white-space: nowrap; }
tr > :first-child { text-align: left; }
figure { display: inline-block; width: 33rem; max-width: 100%; margin: .5rem; vertical-align: top; }
figcaption { font-weight: 600; }
figure div { position: relative; }
h2 { margin-top: 2rem; font-size: 1.15rem; }
.answer { padding: .6rem 1rem; border-left: 4px solid #2a7ab9; background: #2a7ab91a; font-size: 1.15rem; }
pre { padding: .6rem 1rem; overflow-x: auto; background: #8882; }
dl { display: grid; grid-template-columns: auto minmax(0, 1fr); gap: .15rem 1.5rem; }
dt { opacity: .7; }
dd { margin: 0; }
@media (max-width: 36rem) { figure { margin: .5rem 0; } }
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string markup;
  for (const char c : text) {
    const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    markup += is_special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return markup;
}

std::string facts_html(const Facts& facts) {
  std::string markup = "<dl>\n";
  for (const auto& [name, value] : facts)
    markup += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escaped(name), escaped(value));
  return markup + "</dl>\n";
}

std::string answer_html(std::string_view text) {
  return fmt::format("<p class=\"answer\">{}</p>\n", escaped(text));
}

std::string html_page(std::string_view title, std::string_view introduction,
                      std::string_view body) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>{0}</title>
<style>{1}</style>
<h1>{0}</h1>
<p>{2}</p>
{3}<noscript>The plots need JavaScript.</noscript>
<script>{4}</script>
</html>
)",
                     escaped(title), kStyle, escaped(introduction), body, plot_script());
}

}  // namespace chaski::report
