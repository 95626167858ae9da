#include "chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"

namespace chaski::jinja {
namespace {

// Parsing and running recurse, on threads whose stacks are of the usual size.
constexpr int kMaxNesting = 100;
constexpr int kMaxHeight = 400;

/// Loosest first.
constexpr std::array<std::array<std::string_view, 4>, 4> kOperators = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : parser_(parser) {
  if (++parser.depth_ > kMaxNesting) fail("line {}: it nests too deep", parser.peek().line);
}

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  return tokens_[std::min(at_++, tokens_.size() - 1)];
}

bool ExpressionParser::is_next(std::string_view word, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::Name || token.kind == Token::Kind::Symbol) &&
         token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!is_next(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("\"{}\"", word));
}

std::string ExpressionParser::expect(Token::Kind kind, std::string_view description) {
  if (peek().kind != kind) fail_expecting(description);
  return next().text;
}

void ExpressionParser::fail_expecting(std::string_view description) const {
  fail("line {}: expected {}, not {:.40}", peek().line, description, peek().text);
}

Node ExpressionParser::literal(Value value) const {
  return {.kind = Node::Kind::Literal, .line = peek().line, .value = std::move(value)};
}

void ExpressionParser::adopt(Node& parent, Node child) const {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxHeight) fail("line {}: it nests too deep", peek().line);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::expressions() {
  Node first = expression();
  if (!is_next(",")) return first;
  Node tuple = node(Node::Kind::Tuple, "", std::move(first));
  while (accept(",") && peek().kind != Token::Kind::Close && !is_next(")")) {
    adopt(tuple, expression());
  }
  return tuple;
}

Node ExpressionParser::expression() {
  const Nesting nesting(*this);
  Node value = alternatives();
  while (accept("if")) {
    Node condition = alternatives();
    Node otherwise = accept("else") ? expression() : literal(Value::undefined("else"));
    value = node(Node::Kind::Conditional, "", std::move(condition), std::move(value),
                 std::move(otherwise));
  }
  return value;
}

Node ExpressionParser::alternatives() {
  Node left = conjunction();
  while (accept("or")) left = node(Node::Kind::Or, "", std::move(left), conjunction());
  return left;
}

Node ExpressionParser::conjunction() {
  Node left = negation();
  while (accept("and")) left = node(Node::Kind::And, "", std::move(left), negation());
  return left;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  return node(Node::Kind::Not, "", negation());
}

Node ExpressionParser::comparison() {
  constexpr std::array kComparisons = {"==", "!=", "<", "<=", ">", ">=", "in"};
  Node chain = node(Node::Kind::Comparison, "", arithmetic(0));
  while (true) {
    const bool negated = is_next("not") && is_next("in", 1) && accept("not");
    if (std::ranges::none_of(kComparisons, [&](const char* word) { return is_next(word); })) break;
    const std::string word = (negated ? "not " : "") + next().text;
    adopt(chain, node(Node::Kind::Named, word, arithmetic(0)));
  }
  if (chain.children.size() == 1) return std::move(chain.children[0]);
  return chain;
}

Node ExpressionParser::arithmetic(std::size_t level) {
  if (level == kOperators.size()) return unary(true);
  Node left = arithmetic(level + 1);
  while (std::ranges::any_of(kOperators[level], [&](auto word) { return is_next(word); })) {
    const std::string word = next().text;
    left = node(Node::Kind::Operator, word, std::move(left), arithmetic(level + 1));
  }
  return left;
}

Node ExpressionParser::unary(bool with_filters) {
  Node value;
  if (is_next("-") || is_next("+")) {
    const Nesting nesting(*this);
    const std::string sign = next().text;
    value = node(Node::Kind::Operator, sign, literal(0), unary(false));
  } else {
    value = suffixes(primary());
  }
  while (with_filters && (is_next("|") || is_next("is"))) {
    value = next().text == "|" ? filter(std::move(value)) : test(std::move(value));
  }
  return value;
}

Node ExpressionParser::primary() {
  if (peek().kind == Token::Kind::Number) return number();
  if (peek().kind == Token::Kind::String) {
    text::MarkedText joined;
    while (peek().kind == Token::Kind::String) joined.append(next().text, true);
    return literal(std::move(joined));
  }
  if (accept("[")) return listing(Node::Kind::List, "]");
  if (accept("{")) return listing(Node::Kind::Dict, "}");
  if (accept("(")) {
    Node inner = is_next(")") ? node(Node::Kind::Tuple, "") : expressions();
    expect(")");
    return inner;
  }
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal({});
  return node(Node::Kind::Variable, expect(Token::Kind::Name, "a value"));
}

Node ExpressionParser::number() {
  const std::string& text = next().text;
  std::int64_t integer = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), integer);
  if (*end == '\0' && error == std::errc()) return literal(integer);
  return literal(std::strtod(text.c_str(), nullptr));
}

Node ExpressionParser::listing(Node::Kind kind, std::string_view closer) {
  Node list = node(kind, "");
  while (!is_next(closer)) {
    adopt(list, expression());
    if (kind == Node::Kind::Dict) {
      expect(":");
      adopt(list, expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return list;
}

Node ExpressionParser::suffixes(Node subject) {
  while (true) {
    if (accept(".")) {
      subject = peek().kind == Token::Kind::Number
                    ? node(Node::Kind::Item, "", std::move(subject), number())
                    : node(Node::Kind::Attribute, expect(Token::Kind::Name, "a name"),
                           std::move(subject));
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (is_next("(")) {
      subject = with_arguments(node(Node::Kind::Call, "", std::move(subject)));
    } else {
      return subject;
    }
  }
}

Node ExpressionParser::subscript(Node subject) {
  const auto bound = [&] { return is_next(":") || is_next("]") ? literal({}) : expression(); };
  Node item = node(Node::Kind::Item, "", std::move(subject), bound());
  if (accept(":")) {
    item.kind = Node::Kind::Slice;
    adopt(item, bound());
    adopt(item, accept(":") ? bound() : literal({}));
  }
  expect("]");
  return item;
}

Node ExpressionParser::with_arguments(Node call) {
  if (!accept("(")) return call;
  while (!is_next(")")) {
    if (is_next("*") || is_next("**")) fail("line {}: *arguments are not supported", peek().line);
    if (peek().kind == Token::Kind::Name && is_next("=", 1)) {
      const std::string name = next().text;
      next();
      adopt(call, node(Node::Kind::Named, name, expression()));
    } else {
      adopt(call, expression());
    }
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

Node ExpressionParser::filter(Node subject) {
  return with_arguments(
      node(Node::Kind::Filter, expect(Token::Kind::Name, "a filter"), std::move(subject)));
}

Node ExpressionParser::test(Node subject) {
  const bool negated = accept("not");
  Node call = node(Node::Kind::Test, expect(Token::Kind::Name, "a test"), std::move(subject));
  const Token::Kind kind = peek().kind;
  const bool is_word =
      kind == Token::Kind::Name && !is_next("else") && !is_next("or") && !is_next("and");
  if (is_word || kind == Token::Kind::String || kind == Token::Kind::Number || is_next("[")) {
    adopt(call, suffixes(primary()));
  } else {
    call = with_arguments(std::move(call));
  }
  if (negated) return node(Node::Kind::Not, "", std::move(call));
  return call;
}

}  // namespace chaski::jinja
