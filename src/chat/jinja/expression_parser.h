#pragma once

#include <initializer_list>
#include <vector>

#include "chat/jinja/lexer.h"
#include "chat/jinja/syntax.h"

namespace chaski::jinja {

/// A place in a template's tokens, and the expressions that start there.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  /// Counts one level of recursion while it lives.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  const Token& peek(std::size_t ahead = 0) const;
  const Token& next();
  /// Moves past a name or a symbol if it is next.
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect(Token::Kind kind, std::string_view description);

  template <typename... Children>
  Node node(Node::Kind kind, std::string name, Children... children) const {
    Node made{kind, peek().line, std::move(name)};
    (adopt(made, std::move(children)), ...);
    return made;
  }
  Node literal(Value value) const;
  void adopt(Node& parent, Node child) const;

  Node expression();
  /// An expression, or a tuple without brackets.
  Node expressions();
  /// An expression with no `if`.
  Node alternatives();
  Node primary();
  /// One filter, after its bar.
  Node filter(Node subject);

 private:
  bool is_next(std::string_view word, std::size_t ahead = 0) const;
  [[noreturn]] void fail_expecting(std::string_view description) const;
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(std::size_t level);
  Node unary(bool with_filters);
  Node suffixes(Node subject);
  Node subscript(Node subject);
  Node test(Node subject);
  Node number();
  Node listing(Node::Kind kind, std::string_view closer);
  Node with_arguments(Node call);

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace chaski::jinja
