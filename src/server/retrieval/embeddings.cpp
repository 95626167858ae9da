#include <boost/beast/core/detail/base64.hpp>
#include <fmt/ranges.h>

#include "base/error.h"
#include "server/retrieval/pooling_call.h"
#include "server/retrieval/routes.h"

namespace chaski::server::retrieval {
namespace {

// The most that a float takes in decimals or in base64, and what an item takes without its floats.
constexpr std::uint64_t kDecimalBytes = 16, kBase64Bytes = 6, kItemBytes = 64;

/// Of its little-endian bytes.
std::string to_base64(const engine::Vector& vector) {
  namespace base64 = boost::beast::detail::base64;
  const std::size_t size = std::span(vector).size_bytes();
  std::string digits(base64::encoded_size(size), '\0');
  base64::encode(digits.data(), vector.data(), size);
  return digits;
}

/// `input` is one list of ids, or a list of such lists.
void add_ids(const openai::Body& body, const Json& input, PoolingCall& call) {
  if (!body.served().options.embed_token_ids) {
    fail_field("input",
               "is token ids, which are most likely another tokenizer's and would give wrong "
               "vectors; send text (in LangChain, set check_embedding_ctx_length=False), or start "
               "the server with --embed-token-ids");
  }
  for (const Json& ids : input[0].is_number() ? std::span(&input, 1) : call.items_of("input")) {
    const Json named = {{"input", ids}};
    call.add(call.prompts().to_embed("input",
                                     Fields::of_request(named).require<std::vector<int>>("input")));
  }
}

}  // namespace

Answer embeddings(const ServedModel& first, const HttpRequest& http) {
  openai::Body body(first, http, model::Task::Embed);
  const auto format = body.get<std::string>("encoding_format", "float");
  if (format != "float" && format != "base64")
    fail_field("encoding_format", "should be float or base64, not \"{:.40}\"", format);
  body.allow_only("embed_dtype", "float32");
  if (body.raw("endianness") != "native") body.allow_only("endianness", "little");

  PoolingCall call(body, body.find<int>("dimensions"));
  const Json& input = body.raw("input");
  if (input.is_array() && !input.empty() && (input[0].is_number() || input[0].is_array())) {
    add_ids(body, input, call);
  } else {
    for (const Text& text : call.texts_of("input")) call.add(call.prompts().to_embed(text));
  }
  const auto write = [is_base64 = format == "base64"](std::span<const engine::Vector> vectors,
                                                      HttpResponse& response) {
    response.append(R"(,"data":[)");
    for (int index = 0; const engine::Vector& vector : vectors) {
      response.append(fmt::format(R"({}{{"object":"embedding","index":{},"embedding":)",
                                  index > 0 ? "," : "", index));
      response.append(is_base64 ? fmt::format("\"{}\"}}", to_base64(vector))
                                : fmt::format("[{}]}}", fmt::join(vector, ",")));
      ++index;
    }
    response.append("]");
  };
  const std::uint64_t each =
      call.dimensions() * (format == "base64" ? kBase64Bytes : kDecimalBytes);
  return call.start("embd-", 0, call.size() * (kItemBytes + each), write);
}

}  // namespace chaski::server::retrieval
