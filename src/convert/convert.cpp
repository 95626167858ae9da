#include "convert/convert.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/host_limits.h"
#include "base/log.h"
#include "base/strings.h"
#include "convert/staged_output.h"
#include "convert/writers.h"

namespace chaski::convert {
namespace {

void check(const ConvertOptions& options, const std::string& recipe) {
  check_choice("--quantization", recipe,
               {"gptq", "fp8", "q8_0", "q4_0", "q4_k_m", "f16", "bf16", "f32"});
  check_flag("--threads", options.threads, 1, 1024);
  if (options.output.empty())
    fail("name the output with -o: a new folder, or a file that ends in .gguf");
  if (options.output.ends_with(".gguf") && (recipe == "gptq" || recipe == "fp8")) {
    fail("--quantization {} makes a folder; give -o a name that does not end in .gguf", recipe);
  }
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
  const bool is_gguf = recipe != "gptq" && recipe != "fp8";
  StagedOutput output(options.output);

  ModelOptions source = options.source;
  source.dtype = "float32";
  const model::Model model = model::open_model(source);
  const checkpoint::Checkpoint checkpoint = model::open_checkpoint(source);
  const quant::WeightRows& typical = *model.weights.layers[0].up.segments[0];
  if (!is_gguf &&
      (!typical.is_float() || checkpoint.convention != checkpoint::Convention::HuggingFace)) {
    fail("--quantization {} starts from a Hugging Face folder of floats, which {} is not", recipe,
         source.model);
  }
  if (!typical.is_float())
    log_warning("{} is {} already, so the two roundings add up", source.model,
                typical.shape().format);

  ThreadPool pool(options.threads.value_or(usable_cores()));
  const Job job{options, checkpoint, model, pool};
  if (!is_gguf) {
    (recipe == "gptq" ? write_gptq_folder : write_fp8_folder)(job, output.folder());
    return output.commit();
  }
  const bool is_one_file = options.output.ends_with(".gguf");
  const std::string name = fmt::format("model-{}.gguf", to_upper(recipe));
  write_gguf_file(job, output.folder() / name);
  return is_one_file ? output.commit(name) : output.commit() / name;
}

}  // namespace chaski::convert
