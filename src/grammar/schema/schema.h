#pragma once

#include <string_view>

#include "grammar/json_terms.h"

namespace chaski::grammar {

/// JSON texts that pass a schema. Refuses, by name, a keyword that it would not enforce.
Term add_schema(std::string_view schema, JsonTerms& json, Grammar& grammar);

}  // namespace chaski::grammar
