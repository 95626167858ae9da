#include "chat/call_writer.h"

#include <utility>

#include "chat/jinja/spelling.h"

namespace chaski::chat {
namespace {

class CallWriter {
 public:
  explicit CallWriter(const reply::CallSyntax& syntax) : syntax_(syntax) {}

  text::MarkedText whole(const jinja::List& calls) {
    const bool shares_group = !syntax_.separator.empty();
    for (const jinja::Value& call : calls) {
      const bool is_first = &call == calls.data();
      if (!is_first) write(shares_group ? syntax_.separator : "\n");
      if (is_first || !shares_group) {
        write(syntax_.openers[0]);
        write(syntax_.start);
      }
      write_call(call.dict().get("function").dict());
      if (&call == &calls.back() || !shares_group) write(syntax_.closers[0]);
    }
    return std::move(text_);
  }

 private:
  void write(reply::Pattern pattern) {
    for (const char c : pattern) {
      if (c != reply::kTightGap) text_.append(c == reply::kCallId ? "0" : std::string(1, c), true);
    }
  }

  void write_text(const std::string& text) { text_.append(text, false); }

  void write_call(const jinja::Dict& function) {
    write(syntax_.before_name);
    write_text(jinja::str(function.get("name")));
    write(syntax_.name_end);
    write(syntax_.after_name[0]);
    const jinja::Value arguments = function.get("arguments");
    const reply::Notation::Kind kind = syntax_.notation.kind;
    if (kind == reply::Notation::Kind::Json || !arguments.is(jinja::Value::Kind::Dict)) {
      write_text(jinja::to_json(arguments));
    } else if (kind == reply::Notation::Kind::Tagged) {
      write_tagged(arguments.dict());
    } else if (kind == reply::Notation::Kind::Gemma) {
      write_for_gemma(arguments);
    } else {
      write_keywords(arguments.dict());
    }
    write(syntax_.after_arguments[0]);
  }

  void write_tagged(const jinja::Dict& arguments) {
    const reply::Notation& notation = syntax_.notation;
    const std::string padding = notation.pads_values ? "\n" : "";
    for (const auto& [key, value] : arguments) {
      write(notation.key_start);
      write_text(jinja::str(key));
      write(notation.key_end);
      write(padding);
      write_text(value.is(jinja::Value::Kind::String) ? value.string() : jinja::to_json(value));
      write(padding);
      write(notation.value_end);
    }
  }

  void write_keywords(const jinja::Dict& arguments) {
    for (const char* separator = ""; const auto& [key, value] : arguments) {
      write(std::exchange(separator, ", "));
      const bool is_word = value.is(jinja::Value::Kind::Bool) || value.is_absent();
      write_text(jinja::str(key) + "=" + (is_word ? jinja::repr(value) : jinja::to_json(value)));
    }
    write(")");
  }

  void write_for_gemma(const jinja::Value& value) {
    const char* separator = "";
    if (value.is(jinja::Value::Kind::String)) {
      text_.append(syntax_.notation.quote, true).append(value.string(), false);
      write(syntax_.notation.quote);
    } else if (value.is(jinja::Value::Kind::List)) {
      write("[");
      for (const jinja::Value& item : value.list()) {
        write(std::exchange(separator, ","));
        write_for_gemma(item);
      }
      write("]");
    } else if (value.is(jinja::Value::Kind::Dict)) {
      write("{");
      for (const auto& [key, member] : value.dict()) {
        write_text(std::exchange(separator, ",") + jinja::str(key) + ":");
        write_for_gemma(member);
      }
      write("}");
    } else {
      write_text(jinja::to_json(value));
    }
  }

  const reply::CallSyntax& syntax_;
  text::MarkedText text_;
};

}  // namespace

text::MarkedText written_calls(const reply::CallSyntax& syntax, const jinja::List& calls) {
  return CallWriter(syntax).whole(calls);
}

}  // namespace chaski::chat
