#pragma once

#include <optional>
#include <string>
#include <vector>

namespace chaski {

/// What a reply must be: reasoning, if it may have any, and then an answer in a form or calls of
/// tools. At most one of the three forms may be set.
struct StructuredOutput {
  struct Tool {
    std::string name;
    std::string parameters;  ///< a JSON Schema

    bool operator==(const Tool&) const = default;
  };

  std::optional<std::string> json_schema;
  std::optional<std::string> regex;
  std::vector<std::string> choice;

  /// A call is of one of these, with arguments that pass its schema.
  std::vector<Tool> tools;
  bool parallel_tool_calls = false;
  bool requires_call = true;                ///< or else the reply may be an answer
  std::string call_syntax = "llama3_json";  ///< as --tool-call-parser names it

  std::string reasoning_syntax;   ///< as --reasoning-parser names it; empty for no reasoning
  bool starts_reasoning = false;  ///< the prompt has opened it

  static StructuredOutput json_object() { return {R"({"type": "object"})"}; }

  bool has_form() const { return json_schema || regex || !choice.empty(); }
  bool allows_anything() const { return !has_form() && tools.empty(); }
  bool operator==(const StructuredOutput&) const = default;
};

}  // namespace chaski
