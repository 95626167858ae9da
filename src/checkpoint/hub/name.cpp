#include "checkpoint/hub/name.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string_view>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/layout.h"

namespace chaski::checkpoint::hub {
namespace {

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes what comes before any of `ends`, and returns it.
std::string take_until(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(taken.size());
  return std::string(taken);
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = text[0];
    const bool is_escape = text.size() > 2 && byte == '%' &&
                           std::isxdigit(static_cast<unsigned char>(text[1])) != 0 &&
                           std::isxdigit(static_cast<unsigned char>(text[2])) != 0;
    if (is_escape) std::from_chars(&text[1], &text[1] + 2, byte, 16);
    decoded += static_cast<char>(byte);
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

bool remove_site(std::string_view& text) {
  if (remove_prefix(text, endpoint() + "/")) return true;
  std::string_view rest = text;
  if (!remove_prefix(rest, "https://")) remove_prefix(rest, "http://");
  remove_prefix(rest, "www.");
  if (!remove_prefix(rest, "huggingface.co/") && !remove_prefix(rest, "hf.co/")) return false;
  text = rest;
  return true;
}

/// The revisions of pull requests and conversions have slashes of their own.
std::string take_revision(std::string_view& text) {
  std::string revision;
  for (const std::string_view special : {"refs/pr/", "refs/convert/"}) {
    if (remove_prefix(text, special)) revision = special;
  }
  return revision + percent_decode(take_until(text, "/:"));
}

/// "--" separates the owner from the name in the cache, so the hub allows it in neither.
bool is_repository(const std::string& name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::all_of(name, allowed) && stays_inside(name) &&
         name.find("--") == std::string::npos;
}

}  // namespace

std::optional<ModelName> parse_name(const std::string& text) {
  std::string_view rest = text;
  const bool is_uri = remove_prefix(rest, "hf://");
  const bool is_url = !is_uri && remove_site(rest);
  if (is_uri) remove_prefix(rest, "models/");
  if (is_url) rest = rest.substr(0, rest.find_first_of("?#"));
  if ((is_uri || is_url) && rest.ends_with('/')) rest.remove_suffix(1);

  ModelName name{take_until(rest, "/")};
  if (!remove_prefix(rest, "/")) return std::nullopt;
  name.repository += "/" + take_until(rest, "/:@");
  if (!is_repository(name.repository)) return std::nullopt;
  if ((is_uri && remove_prefix(rest, "@")) ||
      (is_url && (remove_prefix(rest, "/tree/") || remove_prefix(rest, "/blob/") ||
                  remove_prefix(rest, "/resolve/")))) {
    name.revision = take_revision(rest);
  }

  if (remove_prefix(rest, ":")) {
    name.variant = rest;
  } else if (is_uri || is_url) {
    if (rest.empty()) return name;
    if (!remove_prefix(rest, "/") || !rest.ends_with(".gguf"))
      fail("{} is the address of neither a model nor a GGUF file; give the model's own page", text);
    name.variant = gguf_parts(percent_decode(rest)).front();
  } else if (!rest.empty() || name.repository.ends_with(".gguf")) {
    return std::nullopt;  // It is the path of a file that does not exist.
  }
  return name;
}

std::string choose_gguf(const FileNames& names, const ModelName& name) {
  const FileNames models = gguf_models(names);
  if (name.variant.empty() && models.size() == 1) return models.front();
  const std::string wanted = to_lower(name.variant);
  FileNames matches;
  for (const std::string& model : models) {
    const std::optional<PartName> split = PartName::parse(model);
    const std::string stem = to_lower(split ? split->prefix : model.substr(0, model.rfind('.')));
    if (model == name.variant || stem == wanted || stem.ends_with("-" + wanted) ||
        stem.ends_with("." + wanted) || stem.ends_with("_" + wanted)) {
      matches.push_back(model);
    }
  }
  if (matches.size() == 1) return matches.front();
  if (models.empty()) fail("{} has no GGUF files; leave out :{}", name.repository, name.variant);
  fail("name one of these files, or its type, after \"{}:\": {}", name.repository,
       fmt::join(models, ", "));
}

}  // namespace chaski::checkpoint::hub
