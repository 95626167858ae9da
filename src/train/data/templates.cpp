#include "train/data/templates.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/log.h"
#include "text/python_strings.h"

namespace chaski::train {
namespace {

/// One of LLaMA-Factory's templates. In a turn, {} is the content. {bos} and {eos} are the
/// tokenizer's.
struct Format {
  std::string_view names;   ///< with spaces between them
  std::string_view marker;  ///< a token that the vocabulary must have, or empty
  std::string_view start, system;
  std::string_view user;  ///< it ends with the header of the answer
  std::string_view answer;
  std::string_view default_system;
  bool system_joins_user = false;  ///< the system prompt starts the first user's content
  /// A checkpoint's own template takes its place, since only that knows how the model reasons.
  bool prefers_own = false;
};

constexpr Format with_default_system(Format format, std::string_view names,
                                     std::string_view system) {
  format.names = names;
  format.default_system = system;
  return format;
}

constexpr Format preferring_own(Format format, std::string_view names) {
  format.names = names;
  format.prefers_own = true;
  return format;
}

constexpr Format kChatMl{"chatml qwen3_nothink qwen3_5_nothink smollm yi",
                         "<|im_end|>",
                         "",
                         "<|im_start|>system\n{}<|im_end|>\n",
                         "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
                         "{}<|im_end|>\n"};
constexpr Format kLlama2{"llama2",   "", "",  "<<SYS>>\n{}\n<</SYS>>\n\n", "{bos}[INST] {} [/INST]",
                         " {}{eos}", "", true};
constexpr Format kGlm4{
    "glm4", "<sop>", "[gMASK]<sop>", "<|system|>\n{}", "<|user|>\n{}<|assistant|>", "\n{}"};
constexpr Format kDeepSeek{"deepseek3", "<｜User｜>", "{bos}", "{}", "<｜User｜>{}<｜Assistant｜>",
                           "{}{eos}"};
constexpr Format kGranite{"granite3",
                          "<|start_of_role|>",
                          "",
                          "<|start_of_role|>system<|end_of_role|>{}<|end_of_text|>\n",
                          "<|start_of_role|>user<|end_of_role|>{}<|end_of_text|>\n<|start_of_role|>"
                          "assistant<|end_of_role|>",
                          "{}<|end_of_text|>\n"};

constexpr auto kFormats = std::to_array<Format>({
    {"alpaca", "", "", "{}", "### Instruction:\n{}\n\n### Response:\n", "{}{eos}\n\n",
     "Below is an instruction that describes a task. Write a response that appropriately completes "
     "the request.\n\n"},
    {"default", "", "", "System: {}{eos}\n", "Human: {}{eos}\nAssistant:", "{}{eos}\n"},
    {"vicuna", "", "", "{}", "USER: {} ASSISTANT:", "{}{eos}",
     "A chat between a curious user and an artificial intelligence assistant. The assistant gives "
     "helpful, detailed, and polite answers to the user's questions."},
    {"zephyr", "", "", "<|system|>\n{}{eos}", "<|user|>\n{}{eos}<|assistant|>\n", "{}{eos}",
     "You are Zephyr, a helpful assistant."},
    {"falcon", "", "", "{}", "User: {}\nFalcon:", "{}\n"},
    kChatMl,
    with_default_system(kChatMl, "qwen",
                        "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."),
    with_default_system(kChatMl, "smollm2",
                        "You are a helpful AI assistant named SmolLM, trained by Hugging Face."),
    preferring_own(kChatMl, "qwen3 qwen3_5 qwen3_6"),
    kLlama2,
    with_default_system(kLlama2, "llama2_zh",
                        "You are a helpful assistant. 你是一个乐于助人的助手。"),
    {"llama3", "<|eot_id|>", "{bos}", "<|start_header_id|>system<|end_header_id|>\n\n{}<|eot_id|>",
     "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>assistant<|end_"
     "header_id|>\n\n",
     "{}<|eot_id|>"},
    {"gemma gemma2 gemma3", "<end_of_turn>", "{bos}", "{}\n\n",
     "<start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n", "{}<end_of_turn>\n", "", true},
    {"gemma4 gemma4n", "<turn|>", "{bos}", "<|turn>system\n{}<turn|>\n",
     "<|turn>user\n{}<turn|>\n<|turn>model\n", "{}<turn|>\n", "", false, true},
    {"mistral", "", "{bos}", "{}\n\n", "[INST] {}[/INST]", " {}{eos}", "", true},
    {"ministral ministral3", "[INST]", "{bos}", "{}\n\n", "[INST]{}[/INST]", "{}{eos}", "", true},
    {"mistral_small", "[INST]", "{bos}", "[SYSTEM_PROMPT]{}[/SYSTEM_PROMPT]", "[INST]{}[/INST]",
     "{}{eos}"},
    {"phi", "<|end|>", "", "<|system|>\n{}<|end|>\n", "<|user|>\n{}<|end|>\n<|assistant|>\n",
     "{}<|end|>\n"},
    {"phi4", "<|im_sep|>", "", "<|im_start|>system<|im_sep|>{}<|im_end|>",
     "<|im_start|>user<|im_sep|>{}<|im_end|><|im_start|>assistant<|im_sep|>", "{}<|im_end|>"},
    {"phi4_mini", "<|end|>", "", "<|system|>{}<|end|>", "<|user|>{}<|end|><|assistant|>",
     "{}<|end|>"},
    kGlm4,
    preferring_own(kGlm4, "glm4_moe glm4_7 glmz1"),
    kGranite,
    with_default_system(kGranite, "granite4",
                        "You are Granite, developed by IBM. You are a helpful AI assistant."),
    kDeepSeek,
    preferring_own(kDeepSeek, "deepseekr1"),
    {"gpt_oss", "<|channel|>", "", "<|start|>system<|message|>{}<|end|>",
     "<|start|>user<|message|>{}<|end|><|start|>assistant",
     "<|channel|>final<|message|>{}<|return|>", "", false, true},
});

/// For these, the server's built-in formats serve.
constexpr auto kBuiltInNames =
    std::to_array<std::string_view>({"baichuan", "baichuan2", "chatglm2", "chatglm3"});

/// A turn as an expression of Jinja.
std::string expression(std::string_view turn, std::string_view content = "") {
  std::vector<std::string> terms;
  for (std::size_t open = turn.find('{'); open != std::string_view::npos; open = turn.find('{')) {
    const std::size_t close = turn.find('}');
    if (open > 0) terms.push_back(json_text(turn.substr(0, open)));
    const std::string_view name = turn.substr(open + 1, close - open - 1);
    terms.push_back(name.empty() ? std::string(content) : fmt::format("({}_token or '')", name));
    turn.remove_prefix(close + 1);
  }
  if (!turn.empty() || terms.empty()) terms.push_back(json_text(turn));
  return fmt::to_string(fmt::join(terms, " ~ "));
}

std::string source_of(const Format& format, std::string_view default_system) {
  const std::string system =
      fmt::format("(({}) if system and loop.first else '')", expression(format.system, "system"));
  const std::string user = format.system_joins_user
                               ? expression(format.user, system + " ~ message.content")
                               : system + " ~ " + expression(format.user, "message.content");
  return fmt::format(
      "{{%- set has_system = messages[0].role == 'system' %}}\n"
      "{{%- set system = (messages[0].content if has_system else '') or {} %}}\n"
      "{{{{- {} }}}}\n"
      "{{%- for message in messages[1 if has_system else 0:] %}}\n"
      "  {{%- if message.role == 'assistant' %}}\n"
      "    {{{{- {} }}}}\n"
      "  {{%- else %}}\n"
      "    {{{{- {} }}}}\n"
      "  {{%- endif %}}\n"
      "{{%- endfor %}}",
      json_text(default_system), expression(format.start),
      expression(format.answer, "message.content"), user);
}

const Format& format_named(const std::string& name) {
  std::vector<std::string_view> known(kBuiltInNames.begin(), kBuiltInNames.end());
  for (const Format& format : kFormats) {
    for (const std::string_view own : text::split(format.names, " ")) {
      if (own == name) return format;
      known.push_back(own);
    }
  }
  std::ranges::sort(known);
  fail("template: {:.60} is not supported; leave it out for the checkpoint's own, or use one of {}",
       name, fmt::join(known, ", "));
}

/// Sets the job's defaults before a template that does not know of them.
chat::ChatTemplate with_defaults(chat::ChatTemplate chat, const DataOptions& options) {
  std::string defaults;
  if (options.default_system) {
    defaults += fmt::format(
        "{{%- set messages = messages if messages[0].role == 'system' else [{{'role': 'system', "
        "'content': {}}}] + messages %}}\n",
        json_text(*options.default_system));
  }
  if (!options.enable_thinking)
    defaults +=
        "{%- set enable_thinking = enable_thinking if enable_thinking is defined else false %}\n";
  chat.source.insert(0, defaults);
  if (!chat.tool_source.empty()) chat.tool_source.insert(0, defaults);
  return chat;
}

}  // namespace

chat::ChatTemplate template_for(const model::Model& model, const DataOptions& options) {
  const std::string& name = options.template_name;
  if (name.empty()) return with_defaults(model.chat_template(), options);
  if (std::ranges::count(kBuiltInNames, name) > 0)
    return with_defaults(model.chat_template(std::string(*chat::built_in_chat_format(name))),
                         options);
  const Format& format = format_named(name);
  if (!format.marker.empty() && !model.require_tokenizer().find(format.marker))
    fail(
        "template: {} is for another model, since this one has no token {}; leave it out for the "
        "checkpoint's own",
        name, format.marker);
  if (format.prefers_own) {
    const QuietThread quiet(true);
    if (const chat::ChatTemplate own = model.chat_template(); !own.is_built_in)
      return with_defaults(own, options);
  }
  chat::ChatTemplate chat = model.chat_template(
      source_of(format, options.default_system.value_or(std::string(format.default_system))));
  chat.name = "the template " + name;
  return chat;
}

}  // namespace chaski::train
