#pragma once

#include <string_view>

#include "server/http/http.h"

namespace chaski::server {

/// "/" or one of the files under "/page/", which are built into the program.
HttpResponse page_file(std::string_view path);

}  // namespace chaski::server
