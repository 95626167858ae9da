#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace chaski::report {

std::string escaped(std::string_view text);

/// One file that loads nothing, and whose only script draws its plots. `body` is markup, and the
/// rest is text.
std::string html_page(std::string_view title, std::string_view introduction, std::string_view body);

/// Names and their values.
using Facts = std::vector<std::pair<std::string, std::string>>;

std::string facts_html(const Facts& facts);

/// A sentence that stands out, for what the reader came to learn.
std::string answer_html(std::string_view text);

}  // namespace chaski::report
