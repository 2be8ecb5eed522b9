// The cursor over the tokens, and the grammar of expressions.
#pragma once

#include <map>
#include <optional>

#include "engine/text/chat/jinja/lexer.h"
#include "engine/text/chat/jinja/syntax.h"

namespace sardine::jinja {

class ExpressionParser {
 public:
  // It keeps `line` at that of the token that it has reached.
  ExpressionParser(std::vector<Token> tokens, Program& program, int& line);

  const Token& Peek(size_t ahead = 0) const;
  const Token& Next();
  // Whether a name or a symbol is next.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool Accept(std::string_view text);
  void Expect(std::string_view text);
  const Token& Expect(Token::Type type, std::string_view wanted);
  [[noreturn]] void Unexpected(std::string_view wanted) const;

  Expression* New(Expression::Type type, std::vector<const Expression*> operands = {});
  Expression* Literal(const Value& value);

  const Expression* Conditional();
  // One expression, or several with commas between. If `conditional` is false, `if` ends it.
  const Expression* Tuple(bool conditional = true);
  const Expression* Variable();
  // What can be assigned to: a variable, an attribute of one, or a tuple of those.
  const Expression* Target();
  // The filter whose name is next.
  const Expression* Filter(const Expression* subject);

  // How often a variable has been mentioned so far.
  int Mentions(Name name) const { return mentions_[name]; }

  // As in Jinja, an unknown filter or test is an error at once, unless it is under a condition.
  // Then it is one only if it is reached, so the parser of a condition takes it off this list.
  std::vector<const Expression*>& unknown() { return unknown_; }

 private:
  Name Intern(const std::string& name);
  Value String(std::string_view text) { return program_.literals.NewString(text); }
  const Expression* Logical(Expression::Type type);
  const Expression* Not();
  std::optional<Operator> AcceptOperator(int level);
  const Expression* Binary(int level);
  const Expression* Unary(bool with_filters);
  const Expression* Primary();
  const Expression* Number();
  const Expression* Collection(Expression::Type type, std::string_view closing);
  const Expression* Postfix(const Expression* owner);
  const Expression* Subscript(const Expression* owner);
  const Expression* Test(const Expression* subject);
  Expression* Lookup(const Expression* subject, bool test);
  Expression* WithArguments(Expression* call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
  Program& program_;
  int& line_;
  std::map<std::string, Name> names_;
  std::vector<int> mentions_;
  std::vector<const Expression*> unknown_;
};

}  // namespace sardine::jinja
