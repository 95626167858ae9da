#include "convert/calibration.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "chat/corpus.h"
#include "chat/prompt.h"
#include "checkpoint/chat.h"
#include "decoder/blocks/embedding.h"
#include "decoder/open_device.h"
#include "model/cache_layout.h"

namespace chaski::convert {
namespace {

constexpr int kDefaultSamples = 128;
constexpr int kDefaultLength = 512;
constexpr int kBlockSize = 16;

/// The file's text, or its conversations one after another as the model would meet them.
std::vector<TokenId> calibration_tokens(const Conversion& conversion) {
  const tokenizer::Tokenizer& tokenizer = conversion.model.require_tokenizer();
  const chat::Corpus corpus = chat::read_corpus(conversion.options.calibration_file);
  if (corpus.chats.empty())
    return tokenizer.encode(corpus.text, {.add_special = false, .parse_special = false});
  const chat::ChatTemplate chat = checkpoint::find_chat_template(
      conversion.model.tokenizer_path, tokenizer, conversion.model.spec.architecture);
  std::vector<TokenId> tokens;
  for (const chat::ChatRecord& record : corpus.chats) {
    try {
      chat::Conversation conversation = record.conversation(chat);
      conversation.add_generation_prompt = false;
      const std::vector<TokenId> ids = encode_chat(tokenizer, chat, conversation).tokens;
      // A sample gets its own start tokens.
      const auto start = std::ranges::mismatch(ids, tokenizer.start_tokens()).in1;
      tokens.insert(tokens.end(), start, ids.end());
    } catch (const Error& error) {
      fail("{}: {}", record.source, error.what());
    }
  }
  return tokens;
}

/// Spread evenly over the text, and each started as a text would be.
std::vector<std::vector<TokenId>> choose_samples(const Conversion& conversion) {
  const ConvertOptions& options = conversion.options;
  const tokenizer::Tokenizer& tokenizer = conversion.model.require_tokenizer();
  const std::vector<TokenId> tokens = calibration_tokens(conversion);
  const int context = conversion.model.spec.default_context();
  check_flag("--calibration-length", options.calibration_length, 2, context);
  const std::size_t length = std::min<std::size_t>(
      options.calibration_length.value_or(std::min(kDefaultLength, context)), tokens.size());
  if (length < 2) fail("{} has no text to calibrate on", options.calibration_file);
  if (const TokenId highest = std::ranges::max(tokens);
      highest >= conversion.model.spec.vocabulary) {
    fail("the tokenizer gives the id {}, but the model has only {} tokens", highest,
         conversion.model.spec.vocabulary);
  }

  const std::size_t wanted = options.calibration_samples.value_or(kDefaultSamples);
  std::vector<std::vector<TokenId>> samples(std::min(wanted, tokens.size() / length));
  if (samples.size() < wanted)
    log_warning("{} has text for only {} of {} samples", options.calibration_file, samples.size(),
                wanted);
  for (std::size_t index = 0; index < samples.size(); ++index) {
    const TokenId* start = &tokens[index * tokens.size() / samples.size()];
    samples[index] = tokenizer.start_tokens();
    samples[index].insert(samples[index].end(), start, start + length);
    samples[index].resize(length);
  }
  return samples;
}

void check_memory(const model::ModelSpec& spec, std::uint64_t tokens, std::uint64_t available) {
  const std::uint64_t hidden = spec.hidden;
  const std::uint64_t wide =
      std::ranges::max(projections_of(spec), {}, &model::Projection::inputs).inputs;
  // The samples, the Hessians with one factor, and a layer with its working copy.
  const std::uint64_t needed =
      sizeof(float) * (tokens * hidden + 2 * wide * wide + 7 * hidden * hidden + 4 * wide * hidden);
  if (needed > available) {
    fail("GPTQ needs about {} here, but {} is available; lower --calibration-samples",
         format_bytes(needed), format_bytes(available));
  }
}

}  // namespace

Calibration::Calibration(const Conversion& conversion) : spec_(conversion.model.spec) {
  const std::vector<std::vector<TokenId>> texts = choose_samples(conversion);
  const int length = std::ssize(texts[0]);
  device_ =
      decoder::open_device(conversion.model, {.device = "cpu", .threads = conversion.pool.size()});
  check_memory(spec_, texts.size() * length, device_->available_memory());
  const int blocks = divide_up(length, kBlockSize), groups = cache_layout_of(spec_).groups();
  step_ = {.chunks = {{0, length, 0, 0}},
           .blocks = std::vector<int>(blocks * groups),
           .cache_groups = groups};
  std::iota(step_.blocks.begin(), step_.blocks.end(), 0);
  device_->reserve({length, kBlockSize}, blocks);
  workspace_.emplace(spec_, *device_, decoder::Workspace::Settings{spec_.default_context()});

  Progress progress("loading", 0);
  const decoder::Embedding embedding(*workspace_, conversion.model.weights, progress);
  for (const std::vector<TokenId>& tokens : texts) {
    step_.tokens = tokens;
    embedding.forward(begin(), hidden());
    device_->read(hidden(), samples_.emplace_back(tokens.size() * spec_.hidden));
    device_->end();
  }
}

std::map<model::Part, Hessian> Calibration::measure(const model::LayerWeights& weights, int index,
                                                    Algebra& algebra) {
  const decoder::Layer layer = load(weights, index);
  std::map<model::Part, Hessian> hessians;
  std::vector<float> inputs;
  const auto add_inputs = [&](model::Part part, backend::View rows) {
    const int columns = weights.at(part).segments[0]->columns();
    inputs.resize(std::size_t{1} * sample_length() * columns);
    device_->read(rows, inputs);
    Hessian& hessian = hessians.try_emplace(part, columns).first->second;
    hessian.add({inputs.data(), sample_length(), columns, columns}, algebra);
  };
  for (const std::vector<float>& sample : samples_) {
    run(layer, sample, add_inputs);
    device_->end();
  }
  return hessians;
}

void Calibration::pass_through(const model::LayerWeights& weights, int index) {
  const decoder::Layer layer = load(weights, index);
  for (std::vector<float>& sample : samples_) {
    run(layer, sample, {});
    device_->read(hidden(), sample);
    device_->end();
  }
}

decoder::Layer Calibration::load(const model::LayerWeights& weights, int index) {
  Progress progress("loading", 0);
  return decoder::Layer({*workspace_, index, weights, {}, progress});
}

decoder::Pass Calibration::begin() {
  device_->begin(step_);
  return {device_->operations(), sample_length()};
}

void Calibration::run(const decoder::Layer& layer, const std::vector<float>& sample,
                      decoder::Tap tap) {
  decoder::Pass pass = begin();
  pass.tap = std::move(tap);
  device_->write(sample, hidden());
  layer.mix(pass, hidden());
  layer.finish(pass, hidden());
}

}  // namespace chaski::convert
