#include "server/page/page.h"

#include <array>

#include "report/plot.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

struct File {
  std::string_view name;
  std::string_view text;
};

const auto& files() {
  static const auto all = std::to_array<File>({
      {"chart.js", report::plot_script()},
#include <page_files.inc>
  });
  return all;
}

}  // namespace

HttpResponse page_file(std::string_view path) {
  const std::string_view name = path == "/" ? "index.html" : path.substr(path.find('/', 1) + 1);
  for (const File& file : files()) {
    if (file.name != name) continue;
    const std::string kind = name.ends_with(".js")    ? "javascript"
                             : name.ends_with(".css") ? "css"
                                                      : "html";
    return {200,
            {{"Content-Type", "text/" + kind + "; charset=utf-8"},
             {"Content-Security-Policy",
              "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
              "frame-ancestors 'none'"},
             {"X-Content-Type-Options", "nosniff"}},
            std::string(file.text)};
  }
  throw Refusal(404, "the page has no such file");
}

}  // namespace chaski::server
