#include "grammar/schema/formats.h"

#include <map>

namespace chaski::grammar {
namespace {

// Pydantic's HttpUrl differs from its AnyUrl only in this `maxLength`.
constexpr int kMaxHttpUrlLength = 2083;

std::map<std::string, std::string, std::less<>> all_formats() {
  const std::string leap = R"((0[48]|[2468][048]|[13579][26]))";
  const std::string date =
      R"((([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-)"
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
      leap + "|" + leap + "00)-02-29)";
  const std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string of_day = R"(T(\d{1,4}H(\d{1,4}M(\d{1,6}S)?)?|\d{1,4}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string duration =
      R"(P(\d{1,4}W|(\d{1,3}Y(\d{1,3}M(\d{1,4}D)?)?|\d{1,3}M(\d{1,4}D)?|\d{1,5}D)()" + of_day +
      ")?|" + of_day + ")";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = byte + R"((\.)" + byte + "){3}";
  const std::string hex = "[0-9a-fA-F]", group = hex + "{1,4}";
  const std::string ipv6 = group + "(:" + group + "){7}|(" + group + "(:" + group + "){0,3})?::(" +
                           group + "(:" + group + "){0,2})?";
  // A label with two hyphens in a row could be taken for Punycode.
  const std::string label = R"([a-zA-Z\d]{1,24}(-[a-zA-Z\d]{1,12}){0,3})";
  const std::string host = "(" + label + R"(\.){0,4}[a-zA-Z][a-zA-Z\d]{0,23}(-[a-zA-Z\d]{1,12})?)";
  const std::string in_path = R"(([\w.~:/?@!$&'()*+,;=-]|%)" + hex + "{2})";
  const std::string path = "([/?]" + in_path + "{0,500})?(#" + in_path + "{0,80})?";
  const std::string site = "://(" + host + "|" + ipv4 + R"()(:([1-9]\d{0,3}|[1-5]\d{4}))?)" + path;
  const auto uuid = [&](const std::string& version, const std::string& variant) {
    return hex + "{8}-" + hex + "{4}-" + version + hex + "{3}-" + variant + hex + "{3}-" + hex +
           "{12}";
  };
  std::map<std::string, std::string, std::less<>> formats = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", duration},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"ipvanyaddress", ipv4 + "|" + ipv6},
      {"hostname", host},
      {"http-url", "https?" + site},
      {"uri", "(https?|wss?|ftp|ssh|git|s3|postgres(ql)?|mysql|redis|mongodb|amqp)" + site +
                  R"(|(file:///|mailto:\w|urn:\w|data:\w))" + in_path + "{0,500}"},
      {"uuid", uuid(hex, hex)},
      {"base64", R"(([a-zA-Z\d+/]{4})*([a-zA-Z\d+/][AQgw]==|[a-zA-Z\d+/]{2}[AEIMQUYcgkosw048]=)?)"},
      {"email", R"([\w%'+-]{1,24}(\.[\w%'+-]{1,16}){0,2}@)"
                R"(([a-zA-Z\d]([a-zA-Z\d-]{0,22}[a-zA-Z\d])?\.){1,3}[a-zA-Z]{2,12})"}};
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"})
    formats["uuid" + version] = uuid(version, "[89abAB]");
  return formats;
}

}  // namespace

std::optional<std::string> pattern_of_format(std::string_view format, int max_length) {
  static const auto formats = all_formats();
  const auto found =
      formats.find(format == "uri" && max_length == kMaxHttpUrlLength ? "http-url" : format);
  if (found == formats.end()) return std::nullopt;
  return "^(" + found->second + ")$";
}

}  // namespace chaski::grammar
