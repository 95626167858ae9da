#include "plan/devices.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/nearest.h"
#include "base/strings.h"
#include "base/units.h"
#include "text/json_file.h"

namespace chaski::plan {
namespace {

constexpr std::string_view kBuiltIn =
#include "devices.inc"
    ;

constexpr auto kKeys = std::to_array<std::string_view>(
    {"memory_gib", "bandwidth_tb_per_s", "fp16_tflops", "fp8_tflops", "link_gb_per_s",
     "linked_cards", "outer_link_gb_per_s", "gemm_share", "multiprocessors", "cuda", "source"});
constexpr double kOneWay = 0.5e9;                  // vendors add up both ways
constexpr double kDefaultNetwork = 100 * kOneWay;  // 400 Gbit/s for each card

Device read_device(const std::string& name, const Fields& fields) {
  for (const std::string& key : fields.keys()) {
    if (std::ranges::count(kKeys, key) == 0)
      fail("{}: \"{:.40}\" is not known; the nearest keys are {}", fields.source(), key,
           nearest_names(key, kKeys));
  }
  const auto figure = [&](std::string_view key, double unit,
                          double most = 1e5) -> std::optional<double> {
    const std::optional<double> value = fields.find<double>(key);
    if (!value) return std::nullopt;
    if (!(*value >= 1e-6 && *value <= most))
      fail("{}: \"{}\" should be from 0.000001 to {}, or null if unknown", fields.source(), key,
           most);
    return *value * unit;
  };
  fields.require<double>("memory_gib");
  return {
      .name = name,
      .memory = static_cast<std::uint64_t>(*figure("memory_gib", 1 << 30)),
      .bandwidth = figure("bandwidth_tb_per_s", 1e12),
      .fp16 = figure("fp16_tflops", 1e12),
      .fp8 = figure("fp8_tflops", 1e12),
      .link = figure("link_gb_per_s", kOneWay),
      .outer_link = figure("outer_link_gb_per_s", kOneWay).value_or(kDefaultNetwork),
      .linked_cards = static_cast<int>(figure("linked_cards", 1).value_or(8)),
      .gemm_share = figure("gemm_share", 1, 1),
      .multiprocessors = std::max(1, static_cast<int>(figure("multiprocessors", 1).value_or(128))),
      .has_cuda = fields.get("cuda", true),
      .source = fields.get<std::string>("source", "")};
}

std::vector<Device> read_devices(const Json& json, const std::string& source) {
  const Fields file(json, source);
  std::vector<Device> devices;
  for (const std::string& name : file.keys()) {
    if (!json[name].is_object() || name == Device::kLocal)
      fail(R"({} should be like {{"my-card": {{"memory_gib": 48}}}}, and "{:.40}" is not)", source,
           name);
    devices.push_back(read_device(name, *file.child(name)));
  }
  if (devices.empty()) fail("{} describes no device", source);
  return devices;
}

std::vector<Device> devices_named(const std::string& name) {
  if (to_lower(name).ends_with(".json")) return read_devices(text::read_json_file(name), name);
  if (plain_name(name) == Device::kLocal) return {{.name = std::string(Device::kLocal)}};
  std::vector<Device> all = read_devices(parse_json(kBuiltIn, "devices.json"), "devices.json");
  if (name == "all") return all;
  std::vector<std::string_view> known = {Device::kLocal};
  for (const Device& device : all) {
    if (plain_name(device.name) == plain_name(name)) return {device};
    known.push_back(device.name);
  }
  fail("the device {} is not known; the nearest are {}, and chaski plan devices lists all", name,
       nearest_names(name, known));
}

}  // namespace

std::vector<Device> find_devices(const std::vector<std::string>& names) {
  std::vector<Device> devices;
  for (const std::string& name : names)
    std::ranges::move(devices_named(name), std::back_inserter(devices));
  return devices;
}

report::Table table_of(const std::vector<Device>& devices) {
  const auto figure = [](std::optional<double> value, double unit, const char* absent = "unknown") {
    return value ? fmt::format("{:g}", *value / unit) : absent;
  };
  report::Table table;
  table.rows.push_back(
      {"device", "GiB", "TB/s", "FP16 TFLOPS", "FP8 TFLOPS", "link GB/s", "source"});
  for (const Device& device : devices) {
    if (device.is_local()) fail("chaski inspect describes this machine");
    table.rows.push_back({device.name, figure(device.memory, 1 << 30),
                          figure(device.bandwidth, 1e12), figure(device.fp16, 1e12),
                          figure(device.fp8, 1e12, "none"), figure(device.link, kOneWay),
                          device.source});
  }
  return table;
}

}  // namespace chaski::plan
