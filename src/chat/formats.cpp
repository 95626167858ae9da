#include <array>

#include "chat/template.h"

namespace chaski::chat {
namespace {

struct Format {
  std::string_view name;
  std::string_view source;
};

constexpr auto kFormats = std::to_array<Format>({
    {"llama2", R"(
{%- set system = messages[0].content if messages[0].role == 'system' else none %}
{%- for message in messages[0 if system is none else 1:] %}
  {%- if message.role == 'assistant' %}
    {{- ' ' ~ message.content | trim ~ ' ' ~ eos_token }}
  {%- else %}
    {%- set start = '<<SYS>>\n' ~ system ~ '\n<</SYS>>\n\n' if loop.first and system else '' %}
    {{- bos_token ~ '[INST] ' ~ (start ~ message.content) | trim ~ ' [/INST]' }}
  {%- endif %}
{%- endfor %})"},
    {"llama3", R"(
{{- '<|begin_of_text|>' }}
{%- for message in messages %}
  {{- '<|start_header_id|>' ~ message.role ~ '<|end_header_id|>\n\n' }}
  {{- message.content | trim ~ '<|eot_id|>' }}
{%- endfor %}
{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }})"},
    {"mistral", R"(
{%- set system = messages[0].content if messages[0].role == 'system' else none %}
{{- bos_token }}
{%- for message in messages[0 if system is none else 1:] %}
  {%- if message.role == 'assistant' %}
    {{- ' ' ~ message.content ~ eos_token }}
  {%- else %}
    {{- '[INST] ' ~ (system ~ '\n\n' if loop.first and system) ~ message.content ~ ' [/INST]' }}
  {%- endif %}
{%- endfor %})"},
    {"chatml", R"(
{%- for message in messages %}
  {{- '<|im_start|>' ~ message.role ~ '\n' ~ message.content ~ '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }})"},
    {"baichuan", R"(
{%- for message in messages %}
  {{- {'user': '<reserved_102>', 'assistant': '<reserved_103>'}.get(message.role, '') }}
  {{- message.content }}
{%- endfor %}
{{- '<reserved_103>' if add_generation_prompt }})"},
    {"baichuan2", R"(
{%- for message in messages %}
  {{- {'user': '<reserved_106>', 'assistant': '<reserved_107>'}.get(message.role, '') }}
  {{- message.content }}
{%- endfor %}
{{- '<reserved_107>' if add_generation_prompt }})"},
    {"chatglm2", R"(
{%- set turn = namespace(number=0) %}
{{- '[gMASK]sop' }}
{%- for message in messages %}
  {%- if message.role == 'user' %}
    {%- set turn.number = turn.number + 1 %}
    {{- '[Round ' ~ turn.number ~ ']\n\n问：' ~ message.content ~ '\n\n答：' }}
  {%- else %}
    {{- message.content ~ '\n\n' }}
  {%- endif %}
{%- endfor %})"},
    // The model's code encodes each content by itself, which puts a space before it.
    {"chatglm3", R"(
{{- '[gMASK]sop' }}
{%- for message in messages %}
  {{- '<|' ~ ('observation' if message.role == 'tool' else message.role) ~ '|>\n' }}
  {{- ' ' ~ message.content if message.content }}
{%- endfor %}
{{- '<|assistant|>' if add_generation_prompt }})"},
    {"glm4", R"(
{{- '[gMASK]<sop>' }}
{%- for message in messages %}
  {{- '<|' ~ ('observation' if message.role == 'tool' else message.role) ~ '|>\n' }}
  {{- message.content }}
{%- endfor %}
{{- '<|assistant|>' if add_generation_prompt }})"},
    {"falcon", R"(
{%- for message in messages %}
  {{- {'user': 'User: ', 'assistant': 'Falcon:'}.get(message.role, '') ~ message.content ~ '\n' }}
{%- endfor %}
{{- 'Falcon:' if add_generation_prompt }})"},
    // Gemma has no system role, so a system message starts the first turn.
    {"gemma", R"(
{%- set system = messages[0].content if messages[0].role == 'system' else none %}
{{- bos_token }}
{%- for message in messages[0 if system is none else 1:] %}
  {{- '<start_of_turn>' ~ ('model' if message.role == 'assistant' else 'user') ~ '\n' }}
  {{- (system ~ '\n\n' if loop.first and system) ~ message.content | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }})"},
    {"phi3", R"(
{%- for message in messages %}
  {{- '<|' ~ message.role ~ '|>\n' ~ message.content ~ '<|end|>\n' }}
{%- endfor %}
{{- '<|assistant|>\n' if add_generation_prompt }})"},
    {"granite", R"(
{%- for message in messages %}
  {{- '<|start_of_role|>' ~ message.role ~ '<|end_of_role|>' }}
  {{- message.content ~ '<|end_of_text|>\n' }}
{%- endfor %}
{{- '<|start_of_role|>assistant<|end_of_role|>' if add_generation_prompt }})"},
    {"plain", R"(
{%- for message in messages %}
  {{- {'user': 'User: ', 'assistant': 'Assistant: '}.get(message.role, '') }}
  {{- message.content | trim ~ '\n' }}
{%- endfor %}
{{- 'Assistant:' if add_generation_prompt }})"},
});

}  // namespace

std::optional<std::string_view> built_in_chat_format(std::string_view name) {
  for (const Format& format : kFormats) {
    if (format.name == name) return format.source;
  }
  return std::nullopt;
}

std::vector<std::string_view> built_in_chat_format_names() {
  std::vector<std::string_view> names;
  names.reserve(kFormats.size());
  for (const Format& format : kFormats) names.push_back(format.name);
  return names;
}

std::string_view likely_chat_format(const tokenizer::Tokenizer& tokenizer,
                                    std::string_view architecture) {
  // SmolLM3's vocabulary has Llama 3's markers too.
  if (architecture == "smollm3") return "chatml";
  if (tokenizer.find("<|start_header_id|>")) return "llama3";
  if (tokenizer.find("<|im_start|>")) return "chatml";
  if (tokenizer.find("<start_of_turn>")) return "gemma";
  if (tokenizer.find("<|start_of_role|>")) return "granite";
  if (architecture == "phi3") return "phi3";
  if (tokenizer.find("[gMASK]")) {
    if (tokenizer.find("<sop>")) return "glm4";
    return tokenizer.find("<|user|>") ? "chatglm3" : "chatglm2";
  }
  if (architecture == "baichuan")
    return tokenizer.spelling(195) == "<reserved_106>" ? "baichuan2" : "baichuan";
  if (architecture == "bloom") return "plain";
  if (architecture == "falcon") return "falcon";
  const bool is_mistral =
      architecture == "mistral" || architecture == "ministral3" || architecture == "mixtral";
  return is_mistral ? "mistral" : "llama2";
}

}  // namespace chaski::chat
