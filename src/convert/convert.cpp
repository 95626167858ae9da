#include "convert/convert.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "base/system/host_limits.h"
#include "convert/staged_output.h"
#include "convert/writers.h"
#include "model/lora/stored_adapter.h"

namespace chaski::convert {
namespace {

/// With no recipe, it only merges an adapter.
bool makes_a_folder(const std::string& recipe) {
  return recipe.empty() || recipe == "gptq" || recipe == "fp8";
}

std::string name_of(const std::string& recipe) {
  return recipe.empty() ? "merging an adapter" : "--quantization " + recipe;
}

void check(const ConvertOptions& options, const std::string& recipe) {
  if (recipe.empty() && options.lora.empty()) {
    fail(
        "say what to write: --quantization Q4_K_M, Q8_0, Q4_0, F16, BF16 or F32 for a GGUF file, "
        "--quantization gptq or fp8 for a folder, or --lora to merge an adapter");
  }
  if (!recipe.empty())
    check_choice("--quantization", recipe,
                 {"gptq", "fp8", "q8_0", "q4_0", "q4_k_m", "f16", "bf16", "f32"});
  check_flag("--threads", options.threads, 1, ThreadPool::kMaxThreads);
  if (options.output.empty())
    fail("name the output with -o: a new folder, or a file that ends in .gguf");
  if (options.output.ends_with(".gguf") && makes_a_folder(recipe)) {
    fail("{} makes a folder; give -o a name that does not end in .gguf", name_of(recipe));
  }
  if (makes_a_folder(recipe) && options.source.generation_config != "auto")
    fail("{} copies generation_config.json; leave out --generation-config", name_of(recipe));
  if (recipe != "gptq") {
    if (options.bits || options.group_size || !options.calibration_file.empty() ||
        options.calibration_samples || options.calibration_length) {
      fail(
          "--bits, --group-size and the calibration flags are for --quantization gptq; leave them "
          "out");
    }
    return;
  }
  if (options.calibration_file.empty())
    fail("GPTQ needs text like what the model will see; name a file with --calibration-file");
  check_choice("--bits", std::to_string(options.bits.value_or(4)), {"4", "8"});
  check_choice("--group-size", std::to_string(options.group_size.value_or(128)),
               {"32", "64", "128", "256"});
  check_flag("--calibration-samples", options.calibration_samples, 1, 1 << 16);
  check_flag("--calibration-length", options.calibration_length, 2, 1 << 15);
}

/// Returns the name of the GGUF file that it made in the folder, if any.
std::string write(const ConvertOptions& options, ModelOptions source, const std::string& recipe,
                  const std::filesystem::path& folder) {
  source.dtype = "float32";
  // A folder gets generation_config.json as it is, so chaski need not be able to follow it.
  if (makes_a_folder(recipe)) source.generation_config = "vllm";
  const model::Model model = model::open_model(source);
  if (model.spec.pooling) {
    fail(
        "{} is an embedding model or a reranker, and convert does not write their heads; "
        "--quantization rounds such a model as it loads",
        source.model);
  }
  const checkpoint::Checkpoint checkpoint = model::open_checkpoint(source);
  if (options.lora.empty() && model::has_adapter(model.path))
    fail("{0} has an adapter beside its weights; merge it with --lora {0}", model.path.string());
  const quant::WeightRows& typical = model.weights.typical();
  if (makes_a_folder(recipe) &&
      (!typical.is_float() || checkpoint.convention != checkpoint::Convention::HuggingFace))
    fail("{} starts from a Hugging Face folder of floats, which {} is not", name_of(recipe),
         source.model);
  const model::ModelSpec& spec = model.spec;
  const bool has_more_than_projections = spec.experts() != nullptr || spec.layer_input_width > 0 ||
                                         spec.layers.back().attention.borrows_kv ||
                                         spec.layers.back().attention.output_gate;
  if (makes_a_folder(recipe) && !recipe.empty() && has_more_than_projections) {
    fail(
        "{} cannot write experts, hybrid layers, layer inputs or shared KV layers; write GGUF, or "
        "give "
        "--quantization when you load the model",
        name_of(recipe));
  }
  if (!typical.is_float() && typical.shape().format != "MXFP4")
    log_warning("{} is {} already, so the two roundings add up", source.model,
                typical.shape().format);

  ThreadPool pool(options.threads.value_or(usable_cores()));
  const Conversion conversion{options, checkpoint, model, pool};
  if (makes_a_folder(recipe)) {
    (recipe.empty()     ? write_merged_folder
     : recipe == "gptq" ? write_gptq_folder
                        : write_fp8_folder)(conversion, folder);
    check_unchanged(model.files);
    return "";
  }
  std::string name = fmt::format("model-{}.gguf", to_upper(recipe));
  write_gguf_file(conversion, folder / name);
  check_unchanged(model.files);
  return name;
}

}  // namespace

std::vector<float> finite_row(const quant::WeightRows& source, int row, std::string_view name) {
  std::vector<float> weights(source.columns());
  dequantize_row(source, row, weights);
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); })) {
    fail("{} has weights that are not numbers; check the source's files", name);
  }
  return weights;
}

std::filesystem::path convert(const ConvertOptions& options) {
  const std::string recipe = to_lower(options.quantization);
  check(options, recipe);
  StagedOutput output(options.output);
  ModelOptions source = options.source;
  const std::filesystem::path merged = output.folder() / "merged";
  if (!options.lora.empty() && !recipe.empty()) {
    std::filesystem::create_directory(merged);
    write(options, source, "", merged);
    source = {.model = merged, .generation_config = source.generation_config};
  }
  const std::string file = write(options, source, recipe, output.folder());
  std::filesystem::remove_all(merged);
  if (file.empty()) return output.commit();
  return options.output.ends_with(".gguf") ? output.commit(file) : output.commit() / file;
}

}  // namespace chaski::convert
