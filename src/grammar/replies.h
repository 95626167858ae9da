#pragma once

#include "chaski/structured_output.h"
#include "grammar/schema/schema.h"

namespace chaski::grammar {

/// The replies that a format allows, as reply::Parser reads them. Without `follows_parameters`, a
/// call's arguments are any object. So are they where a call is not required and its schema cannot
/// be compiled.
SchemaTerm add_reply(const StructuredOutput& format, bool follows_parameters, Grammar& grammar);

}  // namespace chaski::grammar
