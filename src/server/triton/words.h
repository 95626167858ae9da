#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/served_model.h"
#include "server/triton/inputs.h"

// The inputs that are words, which the ensemble and the preprocessing model read alike.
namespace chaski::server::triton {

/// Empty words are left out. A client of the older release, known by its unsigned `length` input,
/// separates words with commas.
std::vector<std::string> words_in(const Inputs& inputs, const std::string& name,
                                  const std::string& length, int row);

/// Each token of a word gets that word's weight.
std::map<TokenId, float> bias_in(const ServedModel& model, const Inputs& inputs,
                                 const std::string& words, const std::string& weights, int row);

}  // namespace chaski::server::triton
