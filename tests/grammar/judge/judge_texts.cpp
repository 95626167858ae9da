// Prints what becomes of texts under a schema, for the conformance tests. Each line of the input is
// a JSON list of texts, of which the first is the schema.

#include <iostream>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "chaski/error.h"
#include "grammar/compiler.h"
#include "grammar/reply_check.h"

namespace chaski::grammar {
namespace {

Json judged(const Json& texts, Compiler& compiler) try {
  const StructuredOutput format{texts[0].get<std::string>()};
  const std::shared_ptr<Matcher> matcher = compiler.matcher_for(format);
  Json verdict = {
      {"is_exact", matcher->is_exact()}, {"given", Json::array()}, {"checked", Json::array()}};
  for (std::size_t index = 1; index < texts.size(); ++index) {
    const auto text = texts[index].get<std::string>();
    Matcher::State state = Matcher::kStart;
    for (const unsigned char byte : text) state = matcher->after(state, byte);
    const bool passes_check = !find_miss(format, text);
    verdict["checked"].push_back(passes_check);
    verdict["given"].push_back(matcher->may_end(state) && (matcher->is_exact() || passes_check));
  }
  return verdict;
} catch (const Error& error) {
  return {{"refusal", error.what()}};
}

}  // namespace
}  // namespace chaski::grammar

int main() try {
  using chaski::tokenizer::Tokenizer;
  const auto bytes = std::make_shared<Tokenizer>(Tokenizer::of_bytes());
  chaski::grammar::Compiler compiler(bytes, bytes->size());
  for (std::string line; std::getline(std::cin, line);)
    std::cout << chaski::grammar::judged(chaski::Json::parse(line), compiler)
                     .dump(-1, ' ', true, chaski::Json::error_handler_t::replace)
              << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
