#pragma once

#include <string>

#include "chat/jinja/value.h"

namespace chaski::chat {

/// The value of `--default-chat-template-kwargs`: a JSON object, or empty for none.
jinja::Dict read_default_variables(const std::string& json);

/// Puts the defaults under the `chat_template_kwargs` of a request. If the request says whether to
/// reason, in any of its ways or by `chooses_reasoning`, the defaults have no say in that.
void add_default_variables(const jinja::Dict& defaults, jinja::Dict& request,
                           bool chooses_reasoning = false);

}  // namespace chaski::chat
