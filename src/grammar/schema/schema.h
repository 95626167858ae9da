#pragma once

#include <string_view>

#include "grammar/json/terms.h"

namespace chaski::grammar {

struct SchemaTerm {
  Term term;
  /// Whether each of its texts passes the schema. If not, a finished text needs a Validator.
  bool is_exact;
};

/// The texts that pass a schema, as `json` spells them. With `keys_may_come_late`, an object's
/// optional keys may also follow the others, as a model that thinks of them late writes them.
SchemaTerm add_schema(std::string_view schema, JsonTerms& json, Grammar& grammar,
                      bool keys_may_come_late = false);

}  // namespace chaski::grammar
