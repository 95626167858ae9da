#include "chat/jinja/render.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "chat/jinja/filters.h"
#include "chat/jinja/methods.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/spelling.h"
#include "chat/jinja/syntax.h"

namespace chaski::jinja {
namespace {

constexpr int kMaxSeconds = 5;  // one step can walk a large value
constexpr int kMaxDepth = 1000;
constexpr std::size_t kMaxMadeBytes = 1 << 30;

struct Scope {
  const Scope* outer;
  std::map<std::string, Value> variables;
};

struct Output {
  text::MarkedText text;
  Allocation allocation;
};

Value loop_state(const List& items, std::size_t index) {
  const auto neighbour = [&](std::size_t at, const char* name) {
    return at < items.size() ? items[at] : Value::undefined(name);
  };
  const auto cycle = [index](const Arguments& arguments) {
    return arguments.require(index % std::max<std::size_t>(arguments.positional.size(), 1), "item");
  };
  return Dict{{"index", index + 1},
              {"index0", index},
              {"revindex", items.size() - index},
              {"revindex0", items.size() - index - 1},
              {"first", index == 0},
              {"last", index + 1 == items.size()},
              {"length", items.size()},
              {"previtem", neighbour(index - 1, "previtem")},
              {"nextitem", neighbour(index + 1, "nextitem")},
              {"cycle", Value::function(cycle)}};
}

class Interpreter {
 public:
  Interpreter(const Dict& given, const Limits& limits) : given_(given), limits_(limits) {}

  text::MarkedText run(const Node& body) {
    try {
      Output out;
      execute(body, root_, out);
      return std::move(out.text);
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
  }

 private:
  enum class Flow { Next, Break, Continue };

  /// Counts one step, and one level of recursion while it lives.
  class Step {
   public:
    Step(Interpreter& interpreter, const Node& node) : depth_(interpreter.depth_) {
      if (node.line > 0) interpreter.line_ = node.line;
      if (++depth_ > kMaxDepth) fail("it recurses too deep");
      const int max_steps = interpreter.limits_.max_steps;
      if (++interpreter.steps_ > max_steps || interpreter.clock_.seconds() > kMaxSeconds) {
        fail("it takes more than {} steps or {} seconds", max_steps, kMaxSeconds);
      }
    }
    ~Step() { --depth_; }

   private:
    int& depth_;
  };

  Flow execute(const Node& node, Scope& scope, Output& out) {
    const Step step(*this, node);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Node::Kind::Body:
        for (const Node& part : parts) {
          if (const Flow flow = execute(part, scope, out); flow != Flow::Next) return flow;
        }
        break;
      case Node::Kind::Print:
        print(made(as_string(evaluate(parts[0], scope))).marked(), out);
        break;
      case Node::Kind::If:
        return execute(parts[evaluate(parts[0], scope).is_true() ? 1 : 2], scope, out);
      case Node::Kind::For:
        return repeat(node, scope, out);
      case Node::Kind::Set:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Node::Kind::Macro:
        scope.variables[node.name] = Value::function(
            [this, &node](const Arguments& arguments) { return call_macro(node, arguments); });
        break;
      default:
        return node.kind == Node::Kind::Break ? Flow::Break : Flow::Continue;
    }
    return Flow::Next;
  }

  void print(const text::MarkedText& text, Output& out) const {
    if (out.text.size() + text.size() > limits_.max_text_bytes)
      fail("the text grows past {}", format_bytes(limits_.max_text_bytes));
    out.allocation.resize(out.text.append(text).allocated_bytes());
  }

  Flow repeat(const Node& node, Scope& scope, Output& out) {
    const Node& target = node.children[0];
    List items;
    for (const Value& item : evaluate(node.children[1], scope).items()) {
      Scope inner{&scope};
      assign(target, item, inner);
      if (evaluate(node.children[2], inner).is_true()) items.push_back(item);
    }
    const Allocation allocation(items.capacity() * sizeof(Value));
    if (items.empty()) return execute(node.children[4], scope, out);
    for (std::size_t index = 0; index < items.size(); ++index) {
      Scope inner{&scope, {{"loop", loop_state(items, index)}}};
      assign(target, items[index], inner);
      steps_ += 10;
      if (execute(node.children[3], inner, out) == Flow::Break) break;
    }
    return Flow::Next;
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == Node::Kind::Variable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Node::Kind::Attribute) {
      // That could make a cycle, which would never be freed.
      if (!value.is_data()) fail("a namespace cannot be given a namespace or a function");
      evaluate(target.children[0], scope).attributes().set(target.name, value);
    } else if (target.kind == Node::Kind::Tuple) {
      const List items = value.items();
      if (items.size() != target.children.size()) {
        fail("expected {} values to unpack, not {}", target.children.size(), items.size());
      }
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i], scope);
    } else {
      fail("only a name can be assigned to");
    }
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    const std::size_t parameters = macro.children.size() - 1;
    Scope inner{&root_};
    for (std::size_t i = 0; i < parameters; ++i) {
      const Node& parameter = macro.children[i];
      inner.variables[parameter.name] =
          arguments.get(i, parameter.name, evaluate(parameter.children[0], inner));
    }
    const auto is_unknown = [&](const auto& entry) {
      return !inner.variables.contains(entry.first.string());
    };
    if (arguments.positional.size() > parameters ||
        std::ranges::any_of(arguments.named, is_unknown)) {
      fail("the macro \"{:.40}\" does not take all these arguments", macro.name);
    }
    return capture(macro.children.back(), inner);
  }

  Value capture(const Node& body, const Scope& scope) {
    Scope inner{&scope};
    Output out;
    execute(body, inner, out);
    out.allocation.resize(0);
    return std::move(out.text);
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Step step(*this, node);
    const auto part = [&](int index) { return evaluate(node.children[index], scope); };
    switch (node.kind) {
      case Node::Kind::Literal:
        return node.value;
      case Node::Kind::Variable:
        return look_up(node.name, scope);
      case Node::Kind::Attribute:
        return attribute_of(part(0), node.name);
      case Node::Kind::Item:
        return item_of(part(0), part(1));
      case Node::Kind::Not:
        return !part(0).is_true();
      case Node::Kind::And:
      case Node::Kind::Or: {
        const Value left = part(0);
        return left.is_true() == (node.kind == Node::Kind::Or) ? left : part(1);
      }
      case Node::Kind::Conditional:
        return part(part(0).is_true() ? 1 : 2);
      case Node::Kind::Comparison:
        return holds(node, scope);
      case Node::Kind::Capture:
        return capture(node.children[0], scope);
      default:
        return made(make(node, scope));
    }
  }

  bool holds(const Node& chain, const Scope& scope) {
    Value left = evaluate(chain.children[0], scope);
    for (const Node& link : std::span(chain.children).subspan(1)) {
      Value right = evaluate(link.children[0], scope);
      if (!compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  /// The expressions that evaluate all their parts and give a new value.
  Value make(const Node& node, const Scope& scope) {
    Arguments arguments;
    List& parts = arguments.positional;
    for (const Node& child : node.children) {
      if (child.kind == Node::Kind::Named) {
        arguments.named.set(child.name, evaluate(child.children[0], scope));
      } else {
        parts.push_back(evaluate(child, scope));
      }
    }
    if (node.kind == Node::Kind::List) return parts;
    if (node.kind == Node::Kind::Tuple) return {parts, Value::Sequence::Tuple};
    if (node.kind == Node::Kind::Slice) return slice_of(parts[0], parts[1], parts[2], parts[3]);
    if (node.kind == Node::Kind::Operator) return calculate(node.name, parts[0], parts[1]);
    if (node.kind == Node::Kind::Dict) {
      Dict entries;
      for (std::size_t i = 0; i < parts.size(); i += 2) entries.set(parts[i], parts[i + 1]);
      return entries;
    }
    const Value subject = parts[0];
    parts.erase(parts.begin());
    if (node.kind == Node::Kind::Filter) return apply_filter(node.name, subject, arguments);
    if (node.kind == Node::Kind::Test) return apply_test(node.name, subject, arguments);
    return subject.call(arguments);
  }

  Value made(Value value) {
    made_bytes_ += value.own_bytes();
    if (made_bytes_ > kMaxMadeBytes) fail("it allocates more than {}", format_bytes(kMaxMadeBytes));
    return value;
  }

  Value look_up(const std::string& name, const Scope& innermost) const {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    const Value* given = given_.find(name);
    return given != nullptr ? *given : global_functions().get(name);
  }

  const Dict& given_;
  const Limits limits_;
  Scope root_{nullptr};
  int line_ = 1;
  int depth_ = 0;
  int steps_ = 0;
  std::size_t made_bytes_ = 0;
  Stopwatch clock_;
};

}  // namespace

text::MarkedText render(std::string_view source, const Dict& variables) {
  if (source.size() > kMaxTemplateBytes)
    fail("it is larger than {}", format_bytes(kMaxTemplateBytes));
  std::optional<Budget> by_default;
  if (Budget::current() == nullptr) by_default.emplace(Limits());
  if (Budget::current()->clock().seconds() > 2 * kMaxSeconds)
    fail("the attempts to render it take more than {} seconds", 2 * kMaxSeconds);
  return Interpreter(variables, Budget::current()->limits()).run(parse(source));
}

}  // namespace chaski::jinja
