#include <algorithm>

#include "base/error.h"
#include "chat/jinja/expression_parser.h"

namespace chaski::jinja {
namespace {

class StatementParser : private ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  /// Up to a statement that starts with one of `enders`, and stops before that word.
  Node body(std::initializer_list<std::string_view> enders) {
    const Nesting nesting(*this);
    Node statements = node(Node::Kind::Body, "");
    while (peek().kind != Token::Kind::End) {
      const Token& token = next();
      if (token.kind == Token::Kind::Text) {
        adopt(statements,
              node(Node::Kind::Print, "", literal(text::MarkedText::trusted(token.text))));
        continue;
      }
      const bool prints = token.kind == Token::Kind::OpenPrint;
      if (!prints && std::ranges::count(enders, peek().text) > 0) return statements;
      adopt(statements, prints ? node(Node::Kind::Print, "", expressions()) : statement());
      close();
    }
    if (enders.size() > 0) fail("line {}: {} is missing", statements.line, *std::rbegin(enders));
    return statements;
  }

 private:
  void close() { expect(Token::Kind::Close, "the end of the tag"); }

  /// The rest of a tag, the body after it, and the word that ends that.
  Node block(std::string_view ender) {
    close();
    Node statements = body({ender});
    expect(ender);
    return statements;
  }

  Node statement() {
    const std::string word = expect(Token::Kind::Name, "a statement");
    if (word == "if") return condition();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "macro") return macro();
    if (word == "break") return node(Node::Kind::Break, "");
    if (word == "continue") return node(Node::Kind::Continue, "");
    if (word == "generation") return block("endgeneration");
    if (word == "filter") return node(Node::Kind::Print, "", capture(true, "endfilter"));
    fail("line {}: the statement \"{:.40}\" is not supported here", peek().line, word);
  }

  Node condition() {
    const Nesting nesting(*this);
    Node choice = node(Node::Kind::If, "", expressions());
    close();
    adopt(choice, body({"elif", "else", "endif"}));
    const std::string word = next().text;
    adopt(choice, word == "elif" ? condition() : word == "else" ? block("endif") : Node());
    return choice;
  }

  Node loop() {
    Node repeat = node(Node::Kind::For, "", target());
    expect("in");
    adopt(repeat, alternatives());
    adopt(repeat, accept("if") ? expression() : literal(true));
    if (accept("recursive")) fail("line {}: recursive loops are not supported", peek().line);
    close();
    adopt(repeat, body({"else", "endfor"}));
    adopt(repeat, next().text == "else" ? block("endfor") : Node());
    return repeat;
  }

  Node target() {
    Node first = primary();
    if (accept(".")) return node(Node::Kind::Attribute, expect(Token::Kind::Name, "a name"), first);
    if (peek().text != ",") return first;
    Node names = node(Node::Kind::Tuple, "", std::move(first));
    while (accept(",")) adopt(names, primary());
    return names;
  }

  Node assignment() {
    Node set = node(Node::Kind::Set, "", target());
    adopt(set, accept("=") ? expressions() : capture(accept("|"), "endset"));
    return set;
  }

  /// A body's text, through the filters that come before the body.
  Node capture(bool has_filter, std::string_view ender) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = accept("|")) filters.push_back(filter({}));
    Node text = node(Node::Kind::Capture, "", block(ender));
    for (Node& outer : filters) {
      outer.children.erase(outer.children.begin());
      adopt(outer, std::move(text));
      std::ranges::rotate(outer.children, outer.children.end() - 1);
      text = std::move(outer);
    }
    return text;
  }

  Node macro() {
    Node definition = node(Node::Kind::Macro, expect(Token::Kind::Name, "a name"));
    expect("(");
    while (peek().kind == Token::Kind::Name) {
      const std::string name = next().text;
      adopt(definition, node(Node::Kind::Named, name,
                             accept("=") ? expression() : literal(Value::undefined(name))));
      if (!accept(",")) break;
    }
    expect(")");
    adopt(definition, block("endmacro"));
    return definition;
  }
};

}  // namespace

Node parse(std::string_view source) {
  return StatementParser(tokenize(source)).body({});
}

}  // namespace chaski::jinja
