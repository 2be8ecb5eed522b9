#include "engine/text/chat/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

#include "engine/text/chat/jinja/builtins.h"

namespace sardine::jinja {
namespace {

struct OperatorSyntax {
  std::string_view symbol;
  Operator op;
  int level;  // Higher binds tighter.
};

constexpr int kComparisonLevel = 0;
constexpr int kTightestLevel = 4;
constexpr OperatorSyntax kOperators[] = {
    {"==", Operator::kEqual, 0},   {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},     {"<=", Operator::kLessOrEqual, 0},
    {">", Operator::kGreater, 0},  {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},      {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1}, {"~", Operator::kConcat, 2},
    {"*", Operator::kMultiply, 3}, {"/", Operator::kDivide, 3},
    {"%", Operator::kModulo, 3},   {"//", Operator::kFloorDivide, 3},
    {"**", Operator::kPower, 4},
};

std::optional<Value> Constant(std::string_view name) {
  if (name == "true" || name == "True") return Value::Bool(true);
  if (name == "false" || name == "False") return Value::Bool(false);
  if (name == "none" || name == "None") return Value::None();
  return std::nullopt;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Token> tokens, Program& program, int& line)
    : tokens_(std::move(tokens)), program_(program), line_(line) {
  for (const char* name : {"loop", "caller", "varargs", "kwargs"}) Intern(name);
  line_ = Peek().line;
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++at_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::At(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.type == Token::kName || token.type == Token::kSymbol) && token.text == text;
}

bool ExpressionParser::Accept(std::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Accept(text)) Unexpected(Quote(text));
}

const Token& ExpressionParser::Expect(Token::Type type, std::string_view wanted) {
  if (Peek().type != type) Unexpected(wanted);
  return Next();
}

void ExpressionParser::Unexpected(std::string_view wanted) const {
  line_ = Peek().line;
  Fail("expected ", wanted, ", not ", Peek().type == Token::kEnd ? "the end" : Quote(Peek().text));
}

Expression* ExpressionParser::New(Expression::Type type, std::vector<const Expression*> operands) {
  return &program_.expressions.emplace_back(Expression{type, line_, std::move(operands)});
}

Expression* ExpressionParser::Literal(const Value& value) {
  Expression* literal = New(Expression::kLiteral);
  literal->value = value;
  return literal;
}

Name ExpressionParser::Intern(const std::string& name) {
  const auto [entry, added] = names_.emplace(name, names_.size());
  if (added) {
    program_.names.push_back(String(name).text);
    mentions_.push_back(0);
  }
  return entry->second;
}

const Expression* ExpressionParser::Tuple(bool conditional) {
  const auto item = [&] { return conditional ? Conditional() : Logical(Expression::kOr); };
  const Expression* first = item();
  if (!At(",")) return first;
  Expression* tuple = New(Expression::kTuple, {first});
  while (Accept(",") && Peek().type != Token::kPrintEnd && Peek().type != Token::kTagEnd &&
         !At(")")) {
    tuple->operands.push_back(item());
  }
  return tuple;
}

const Expression* ExpressionParser::Variable() {
  if (Constant(Peek().text)) Unexpected("a name");
  const Name name = Intern(Expect(Token::kName, "a name").text);
  ++mentions_[name];
  Expression* variable = New(Expression::kVariable);
  variable->name = name;
  variable->value = Value::String(program_.names[name]);
  return variable;
}

const Expression* ExpressionParser::Target() {
  const Heap::Level level(program_.literals);
  const auto item = [&]() -> const Expression* {
    if (Accept("(")) {
      const Expression* inner = Target();
      Expect(")");
      return inner;
    }
    const Expression* variable = Variable();
    if (!Accept(".")) return variable;
    Expression* attribute = New(Expression::kAttribute, {variable});
    attribute->value = String(Expect(Token::kName, "a name").text);
    return attribute;
  };
  const Expression* first = item();
  if (!At(",")) return first;
  Expression* tuple = New(Expression::kTuple, {first});
  while (Accept(",") && !At(")") && !At("in")) tuple->operands.push_back(item());
  return tuple;
}

const Expression* ExpressionParser::Conditional() {
  const Heap::Level level(program_.literals);
  const size_t unknown = unknown_.size();
  const Expression* result = Logical(Expression::kOr);
  while (Accept("if")) {
    const Expression* condition = Logical(Expression::kOr);
    const Expression* otherwise = Accept("else") ? Conditional() : Literal(Value::Undefined());
    result = New(Expression::kConditional, {condition, result, otherwise});
    unknown_.resize(unknown);
  }
  return result;
}

const Expression* ExpressionParser::Logical(Expression::Type type) {
  const bool is_or = type == Expression::kOr;
  const auto operand = [&] { return is_or ? Logical(Expression::kAnd) : Not(); };
  const Expression* result = operand();
  while (Accept(is_or ? "or" : "and")) result = New(type, {result, operand()});
  return result;
}

const Expression* ExpressionParser::Not() {
  const Heap::Level level(program_.literals);
  return Accept("not") ? New(Expression::kNot, {Not()}) : Binary(kComparisonLevel);
}

std::optional<Operator> ExpressionParser::AcceptOperator(int level) {
  if (level == kComparisonLevel && At("not") && At("in", 1)) {
    at_ += 2;
    return Operator::kNotIn;
  }
  for (const OperatorSyntax& syntax : kOperators) {
    if (syntax.level == level && Accept(syntax.symbol)) return syntax.op;
  }
  return std::nullopt;
}

const Expression* ExpressionParser::Binary(int level) {
  if (level > kTightestLevel) return Unary(/*with_filters=*/true);
  const Expression* first = Binary(level + 1);
  Expression* chain = nullptr;
  while (const std::optional<Operator> op = AcceptOperator(level)) {
    if (chain == nullptr) {
      chain = New(level == kComparisonLevel ? Expression::kComparison : Expression::kArithmetic,
                  {first});
    }
    chain->operators.push_back(*op);
    chain->operands.push_back(Binary(level + 1));
  }
  return chain != nullptr ? chain : first;
}

const Expression* ExpressionParser::Unary(bool with_filters) {
  const Heap::Level level(program_.literals);
  const Expression* result = nullptr;
  if (At("-") || At("+")) {
    const auto type = Next().text == "-" ? Expression::kNegative : Expression::kPositive;
    result = New(type, {Unary(/*with_filters=*/false)});
  } else {
    result = Postfix(Primary());
  }
  while (with_filters) {
    if (Accept("|")) {
      result = Filter(result);
    } else if (Accept("is")) {
      result = Test(result);
    } else if (Accept("(")) {
      result = WithArguments(New(Expression::kCall, {result}));
    } else {
      break;
    }
  }
  return result;
}

const Expression* ExpressionParser::Primary() {
  const Token& token = Peek();
  if (token.type == Token::kName) {
    const std::optional<Value> constant = Constant(token.text);
    if (!constant) return Variable();
    Next();
    return Literal(*constant);
  }
  if (token.type == Token::kString) {
    std::string text;
    while (Peek().type == Token::kString) text += Next().text;
    return Literal(String(text));
  }
  if (token.type == Token::kInteger || token.type == Token::kFloat) return Number();
  if (Accept("[")) return Collection(Expression::kList, "]");
  if (Accept("{")) return Collection(Expression::kDict, "}");
  if (!Accept("(")) Unexpected("an expression");
  const Expression* inner = At(")") ? New(Expression::kTuple) : Tuple();
  Expect(")");
  return inner;
}

const Expression* ExpressionParser::Number() {
  const Token& token = Next();
  const char* const last = token.text.data() + token.text.size();
  Value number = token.type == Token::kFloat ? Value::Float(0) : Value::Int(0);
  std::from_chars_result read = {};
  if (token.type == Token::kFloat) {
    read = std::from_chars(token.text.data(), last, number.real);
  } else {
    const int prefix = token.text.size() > 1 ? token.text[1] | 0x20 : 0;
    const int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    read = std::from_chars(token.text.data() + (base == 10 ? 0 : 2), last, number.integer, base);
  }
  if (read.ec != std::errc() || read.ptr != last) {
    Fail(Quote(token.text), " is not a number that fits in 64 bits");
  }
  return Literal(number);
}

const Expression* ExpressionParser::Collection(Expression::Type type, std::string_view closing) {
  Expression* collection = New(type);
  while (!At(closing)) {
    collection->operands.push_back(Conditional());
    if (type == Expression::kDict) {
      Expect(":");
      collection->operands.push_back(Conditional());
    }
    if (!Accept(",")) break;
  }
  Expect(closing);
  return collection;
}

const Expression* ExpressionParser::Postfix(const Expression* owner) {
  while (true) {
    if (Accept("(")) {
      owner = WithArguments(New(Expression::kCall, {owner}));
    } else if (Accept("[")) {
      owner = Subscript(owner);
      Expect("]");
    } else if (!Accept(".")) {
      return owner;
    } else if (Peek().type == Token::kInteger) {
      owner = New(Expression::kItem, {owner, Number()});
    } else {
      Expression* attribute = New(Expression::kAttribute, {owner});
      attribute->value = String(Expect(Token::kName, "a name").text);
      owner = attribute;
    }
  }
}

const Expression* ExpressionParser::Subscript(const Expression* owner) {
  const auto bound = [&] { return At(":") || At("]") ? Literal(Value::None()) : Conditional(); };
  const Expression* start = At(":") ? bound() : Conditional();
  if (!Accept(":")) return New(Expression::kItem, {owner, start});
  const Expression* stop = bound();
  Accept(":");
  return New(Expression::kSlice, {owner, start, stop, bound()});
}

Expression* ExpressionParser::Lookup(const Expression* subject, bool test) {
  const std::string& name = Expect(Token::kName, "a name").text;
  Expression* filter = New(Expression::kFilter, {subject});
  filter->builtin = test ? FindTest(name) : FindFilter(name);
  if (filter->builtin == nullptr) {
    filter->value = String(Cat(test ? "unknown test " : "unknown filter ", Quote(name)));
    unknown_.push_back(filter);
  }
  return filter;
}

const Expression* ExpressionParser::Filter(const Expression* subject) {
  Expression* filter = Lookup(subject, /*test=*/false);
  return Accept("(") ? WithArguments(filter) : filter;
}

const Expression* ExpressionParser::Test(const Expression* subject) {
  const bool negated = Accept("not");
  Expression* test = Lookup(subject, /*test=*/true);
  // A single argument needs no parentheses.
  const bool atom = Peek().type >= Token::kName && Peek().type <= Token::kFloat;
  if (Accept("(")) {
    WithArguments(test);
  } else if ((atom || At("[") || At("{")) && !At("else") && !At("or") && !At("and")) {
    test->operands.push_back(Postfix(Primary()));
  }
  return negated ? New(Expression::kNot, {test}) : test;
}

Expression* ExpressionParser::WithArguments(Expression* call) {
  while (!At(")")) {
    if (At("*") || At("**")) {
      const auto type = Next().text == "*" ? Expression::kSpread : Expression::kSpreadNamed;
      call->operands.push_back(New(type, {Conditional()}));
    } else if (Peek().type == Token::kName && At("=", 1)) {
      const Value name = String(Next().text);
      Next();
      Expression* named = New(Expression::kNamed, {Conditional()});
      named->value = name;
      call->operands.push_back(named);
    } else {
      call->operands.push_back(Conditional());
    }
    if (!Accept(",")) break;
  }
  Expect(")");
  return call;
}

}  // namespace sardine::jinja
