"""A scripted model that reasons, calls a tool, and answers once it has the result."""

from scripted_model import write_scripted_model

ANSWER = "It is sunny."
LONG = "".join(f"word{number:02} " for number in range(50))
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
SCRIPTS = {
    "[call]": ["<think>", "I need", " the weather.", "</think>\n", "Let me see.", "\n<tool_call>"]
    + ['\n{"name": "weather", "argu', 'ments": {"city": "Li', 'ma", "days": 2}}', "\n</tool_call>"],
    "[answer]": ["It is", " sunny."],
    "[long]": ['<tool_call>{"name": "weather", "arguments": {"city": "']
    + [word + " " for word in LONG.split()]
    + ['"}}</tool_call>'],
    "[json]": ["<think>Some", " JSON.</think>\n\n", '{"city":', ' "Cusco"}'],
    "[wrong]": ["So. <tool_call>", '{"name": "other", "arguments": {}}</tool_call>'],
    "[loop]": ["and on "],
    "<|fim_middle|>": ["a + b", "<|file_sep|>", "never"],
}
# A last message that is a key gets its script. The reasoning and the calls are Qwen3's.
TEMPLATE = """
{{- tools | tojson if tools }}
{%- for m in messages %}
  {{- '|' ~ m.role ~ ':' ~ ('<think>' ~ m.reasoning ~ '</think>' if m.reasoning) ~ m.content }}
  {%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
{%- endfor %}
{%- if messages[-1].role == 'tool' and not (tools and messages | length > 2) %}
  {{- '|The result came without its conversation.' }}
{%- elif add_generation_prompt and not messages[-1].content.endswith(']') %}
  {{- '[' ~ ('answer' if messages[-1].role == 'tool' or not tools else 'call') ~ ']' }}
{%- endif %}"""


def write_agent_model(folder):
    special = ["<think>", "<|fim_prefix|>", "<|fim_suffix|>", "<|file_sep|>"]
    return write_scripted_model(folder, SCRIPTS, TEMPLATE, special)
