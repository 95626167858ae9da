#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/config/config_keys.h"
#include "ops/kinds.h"
#include "quant/weight_rows.h"

namespace chaski::model {

class StoredModule;

/// A way in which a Hugging Face folder spreads a quantised matrix over several tensors.
struct Scheme {
  /// What `--quantization` may call it. The last, such as "w4a16", stands for it in dummy weights.
  std::vector<std::string> names;
  std::function<quant::Weights(StoredModule& module)> read;
  ops::CacheType cache_type =
      ops::CacheType::Fp8;  ///< that the checkpoint's scales for the cache are for
};

/// None for float and GGUF checkpoints. Refuses a method or a setting that is not known.
std::optional<Scheme> read_scheme(const checkpoint::Checkpoint& checkpoint);

/// What GPTQ's and AWQ's tools record of how a file was made, or of how one library runs it.
bool is_quantizer_note(std::string_view key);

/// GPTQ's tensors. `zero_shift` is added to each stored zero point. If the format `varies`, each
/// module's shapes tell its bits and group size.
Scheme gptq_scheme(const Fields& settings, int zero_shift, bool varies);
Scheme awq_scheme(const Fields& settings);

Scheme read_auto_round(const Fields& settings);
Scheme read_gptq(const Fields& settings);
Scheme read_awq(const Fields& settings);
Scheme read_fp8(const Fields& settings);
Scheme read_mxfp4(const Fields& settings);
Scheme read_model_optimizer(const Fields& settings);
Scheme read_compressed_tensors(const Fields& settings);

/// Refuses any setting that is in use, unless it is among `known` or `is_harmless`.
void check_keys(const Fields& settings, KeyList known,
                bool (*is_harmless)(std::string_view key) = nullptr);

/// Refuses AutoRound's formats other than integers, which it may also write under GPTQ's name.
void check_data_types(const Fields& settings);

/// The setting in lower case. Refuses any but `allowed`, the first of which is the default.
std::string read_choice(const Fields& settings, std::string_view key,
                        std::initializer_list<std::string_view> allowed);

/// Refuses any but `allowed`, the first of which is the default.
int read_bits(const Fields& settings, std::string_view key, std::initializer_list<int> allowed);

/// Where one group is a whole row, the result is larger than any row.
int read_group_size(const Fields& settings, std::string_view key, int usual);

}  // namespace chaski::model
