#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/prepared_request.h"

// What requests take of the server's memory, in bytes, worked out before they take it.
namespace chaski::server {

/// Of the trees that are built from a JSON text. Refuses too many values with 413.
std::uint64_t parsed_json_bytes(std::string_view text);

/// Of the tokenizer while it encodes a text.
std::uint64_t encoding_bytes(std::string_view text);

/// Of a part of a reply, while it waits in a mailbox.
std::uint64_t completion_bytes(const Completion& added);

/// A reply's tokens stay in its sequence and in its parser, even once they have been sent.
inline constexpr std::uint64_t kKeptBytesPerToken = 32;

/// The tokens that a reply is expected to have at most. A longer one is charged as it grows.
std::uint64_t planned_tokens(const engine::PreparedRequest& request, int context);

/// Of the requests' sequences in the engine, and of their replies in a mailbox.
std::uint64_t running_bytes(std::span<const engine::PreparedRequest> requests, bool streams,
                            int context, int vocabulary);

}  // namespace chaski::server
