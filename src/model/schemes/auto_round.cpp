#include "model/schemes/scheme.h"

// Intel's AutoRound packs its results in GPTQ's or AWQ's tensors.
namespace chaski::model {

void check_data_types(const Fields& settings) {
  const auto check = [](const Fields& entry) {
    // A module of 16 bits or more is stored as floats.
    if (entry.get("bits", 4) < 16) read_choice(entry, "data_type", {"int", "int_sym", "int_asym"});
  };
  check(settings);
  const std::optional<Fields> modules = settings.child("extra_config");
  if (!modules) return;
  for (const std::string& name : modules->keys()) {
    if (const std::optional<Fields> module = modules->child(name)) check(*module);
  }
}

Scheme read_auto_round(const Fields& settings) {
  check_keys(settings, {"bits data_type extra_config group_size packing_format"},
             is_quantizer_note);
  check_data_types(settings);
  // The first versions named the layout by its kernel.
  const std::string packing =
      read_choice(settings, settings.has("packing_format") ? "packing_format" : "backend",
                  {"auto_round:auto_gptq", "auto_round:gptq", "auto_round:gptq:exllamav2", "auto",
                   "auto_round", "auto_round:gptqmodel", "auto_round:auto_awq", "auto_round:awq"});
  const bool stores_true_zeros = packing == "auto_round" || packing == "auto_round:gptqmodel";
  Scheme scheme = packing.ends_with("awq") ? awq_scheme(settings)
                                           : gptq_scheme(settings, stores_true_zeros ? 0 : 1,
                                                         settings.is_set("extra_config"));
  scheme.names.insert(scheme.names.begin(), "auto-round");
  return scheme;
}

}  // namespace chaski::model
