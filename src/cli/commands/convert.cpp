#include "convert/convert.h"

#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/output.h"

namespace chaski::cli {
namespace {

class Convert final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, options_.source);
    flags.value("--hf-overrides", options_.source.hf_overrides,
                "A JSON object of keys that replace those of the model's config");
    flags.value("--generation-config", options_.source.generation_config,
                "auto, or vllm to leave the checkpoint's sampling defaults out of a GGUF");
    flags.value("--lora", options_.lora,
                "An adapter to merge; without --quantization, into floats");
    flags.heading("Output");
    flags.value("--quantization", options_.quantization,
                "gptq, fp8, or for GGUF: Q8_0, Q4_0, Q4_K_M, F16, BF16, F32");
    flags.value("-o,--output", options_.output, "A new folder, or for GGUF also a .gguf file");
    flags.value("-t,--threads", options_.threads, "Default: the cores that may be used");
    flags.toggle("-q,--quiet", quiet_, "Print no notes or progress");
    flags.heading("GPTQ");
    flags.value("-f,--calibration-file", options_.calibration_file,
                "Text or chat records like what the model will see");
    flags.value("--calibration-samples", options_.calibration_samples, "Default: 128");
    flags.value("--calibration-length", options_.calibration_length,
                "Tokens in a sample; default: 512");
    flags.value("--bits", options_.bits, "4 (the default) or 8");
    flags.value("--group-size", options_.group_size,
                "Weights to a scale; default: 128, or less to divide a row");
  }

  void run() override {
    set_quiet(quiet_);
    print(convert::convert(options_).string() + "\n");
  }

 private:
  convert::ConvertOptions options_;
  bool quiet_ = false;
};

}  // namespace

std::unique_ptr<Command> convert_command() {
  return std::make_unique<Convert>();
}

}  // namespace chaski::cli
