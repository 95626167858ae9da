#include "cli/flags/decoding.h"

#include "base/error.h"
#include "text/text_file.h"

namespace chaski::cli {

void DecodingFlags::declare(Flags& flags) {
  flags.heading("Beam search");
  flags.value("--beam-width", beam_width_, "Above 1, the replies are the best beams");
  flags.value("--length-penalty", length_penalty_,
              "The power of its length that divides a beam's score; default: 1");
  flags.optional_word("--early-stopping", early_stopping_, "true",
                      "true, false or never, as in transformers");
  flags.heading("Structured output");
  flags.value("-j,--json-schema", schema_, "The reply is JSON that passes this schema");
  flags.value("--jf,--json-schema-file", schema_file_, "Or the schema in this file");
  flags.value("--regex", regex_, "The whole reply matches this");
  flags.list("--choice", choices_, "The reply is one of these; may be repeated");
}

void DecodingFlags::apply(SamplingParams& sampling, bool is_shaped) const {
  if (beam_width_ == 1 && (length_penalty_ || !early_stopping_.empty()))
    fail("--length-penalty and --early-stopping need a --beam-width above 1");
  if (beam_width_ > 1 && is_shaped)
    fail("a beam search does not sample; leave out --temperature, --top-k, --top-p and --min-p");
  sampling.beam_width = beam_width_;
  sampling.length_penalty = length_penalty_.value_or(1);
  if (!early_stopping_.empty())
    check_choice("--early-stopping", early_stopping_, {"true", "false", "never"});
  if (early_stopping_ == "true") sampling.early_stopping = EarlyStopping::AtOnce;
  if (early_stopping_ == "never") sampling.early_stopping = EarlyStopping::WhenUnableToGain;

  StructuredOutput& format = sampling.structured_output;
  if (!schema_.empty() && !schema_file_.empty())
    fail("give --json-schema or --json-schema-file, not both");
  if (!schema_.empty()) format.json_schema = schema_;
  if (!schema_file_.empty()) format.json_schema = text::read_text_file(schema_file_);
  if (!regex_.empty()) format.regex = regex_;
  format.choice = choices_;
}

}  // namespace chaski::cli
