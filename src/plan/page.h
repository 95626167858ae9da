#pragma once

#include "plan/answer.h"

namespace chaski::plan {

/// One HTML file: the answers, then `inputs`, which are flags and their values, then the plots.
std::string page_of(const std::vector<Answer>& answers, const report::Facts& inputs);

}  // namespace chaski::plan
