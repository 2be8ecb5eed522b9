// The grammar of statements.
#include "engine/text/chat/jinja/parser.h"

#include <algorithm>

#include "engine/text/chat/jinja/expression_parser.h"

namespace sardine::jinja {
namespace {

class Parser {
 public:
  Parser(std::string_view source, Program& program, int& line)
      : in_(Tokenize(source, line), program, line), program_(program), line_(line) {}

  void Run() {
    program_.body = Statements({});
    if (in_.unknown().empty()) return;
    line_ = in_.unknown().front()->line;
    Fail(in_.unknown().front()->value.text.view());
  }

 private:
  Statement* New(Statement::Type type) {
    return &program_.statements.emplace_back(Statement{type, line_});
  }

  void EndTag() { in_.Expect(Token::kTagEnd, "%}"); }

  // Reads up to the word of a tag in `ends`, or with none, to the end.
  Body Statements(std::initializer_list<std::string_view> ends) {
    const Heap::Level level(program_.literals);
    const int first_line = line_;
    Body body;
    while (in_.Peek().type != Token::kEnd) {
      const Token& token = in_.Next();
      if (token.type == Token::kTagBegin) {
        if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.At(end); })) {
          return body;
        }
        body.push_back(Tag());
        EndTag();
        continue;
      }
      Statement* print = New(Statement::kPrint);
      if (token.type == Token::kData) {
        print->value = in_.Literal(program_.literals.NewString(token.text));
      } else {
        print->value = in_.Tuple();
        in_.Expect(Token::kPrintEnd, "}}");
      }
      body.push_back(print);
    }
    line_ = first_line;
    if (ends.size() > 0) Fail("this block has no ", *ends.begin());
    return body;
  }

  // The rest of an opening tag, and the body that follows. The first of `ends` closes the block.
  Body Block(std::initializer_list<std::string_view> ends) {
    in_.Accept(":");
    EndTag();
    return Statements(ends);
  }

  Body BlockThrough(std::string_view end) {
    Body body = Block({end});
    in_.Next();
    return body;
  }

  const Statement* Tag() {
    const std::string& word = in_.Expect(Token::kName, "the name of a tag").text;
    if (word == "if") return If();
    if (word == "for") return For();
    if (word == "set") return Set();
    if (word == "macro") return Macro();
    if (word == "call") return Call();
    if (word == "filter") return Filter();
    if (word == "with") return With();
    if (word == "generation") {  // It marks the assistant's words for training, and prints them.
      Statement* block = New(Statement::kWith);
      CallableBody(*block, "endgeneration");
      return block;
    }
    if (word != "break" && word != "continue") Fail("unknown or misplaced tag ", Quote(word));
    if (loops_ == 0) Fail(word, " is outside a loop");
    return New(word == "break" ? Statement::kBreak : Statement::kContinue);
  }

  const Statement* If() {
    const Heap::Level level(program_.literals);
    const size_t unknown = in_.unknown().size();
    Statement* statement = New(Statement::kIf);
    statement->condition = in_.Tuple(/*conditional=*/false);
    statement->body = Block({"endif", "elif", "else"});
    const std::string& word = in_.Next().text;
    if (word == "elif") statement->otherwise = {If()};
    if (word == "else") statement->otherwise = BlockThrough("endif");
    in_.unknown().resize(unknown);
    return statement;
  }

  const Statement* For() {
    Statement* statement = New(Statement::kFor);
    statement->target = in_.Target();
    in_.Expect("in");
    statement->value = in_.Tuple(/*conditional=*/false);
    if (in_.Accept("if")) statement->condition = in_.Conditional();
    if (in_.At("recursive")) Fail("recursive loops are not supported");
    ++loops_;
    statement->body = Block({"endfor", "else"});
    --loops_;
    if (in_.Next().text == "else") statement->otherwise = BlockThrough("endfor");
    return statement;
  }

  const Statement* Set() {
    Statement* statement = New(Statement::kSet);
    statement->target = in_.Target();
    if (in_.Accept("=")) {
      statement->value = in_.Tuple();
      return statement;
    }
    statement->type = Statement::kBlock;
    statement->value = in_.New(Expression::kBlock);
    while (in_.Accept("|")) statement->value = in_.Filter(statement->value);
    statement->body = BlockThrough("endset");
    return statement;
  }

  const Statement* Filter() {
    Statement* statement = New(Statement::kBlock);
    statement->value = in_.Filter(in_.New(Expression::kBlock));
    while (in_.Accept("|")) statement->value = in_.Filter(statement->value);
    statement->body = BlockThrough("endfilter");
    return statement;
  }

  const Statement* With() {
    Statement* statement = New(Statement::kWith);
    while (in_.Peek().type != Token::kTagEnd) {
      if (!statement->bindings.empty()) in_.Expect(",");
      const Expression* target = in_.Target();
      in_.Expect("=");
      statement->bindings.push_back({target, in_.Conditional()});
    }
    statement->body = BlockThrough("endwith");
    return statement;
  }

  const Statement* Macro() {
    Statement* statement = New(Statement::kMacro);
    statement->target = in_.Variable();
    Parameters(*statement);
    CallableBody(*statement, "endmacro");
    return statement;
  }

  const Statement* Call() {
    Statement* statement = New(Statement::kCall);
    if (in_.At("(")) Parameters(*statement);
    statement->value = in_.Conditional();
    if (statement->value->type != Expression::kCall) Fail("a call block needs a call");
    CallableBody(*statement, "endcall");
    return statement;
  }

  void Parameters(Statement& statement) {
    in_.Expect("(");
    while (!in_.Accept(")")) {
      if (!statement.bindings.empty()) in_.Expect(",");
      const Expression* name = in_.Variable();
      statement.bindings.push_back({name, in_.Accept("=") ? in_.Conditional() : nullptr});
    }
  }

  void CallableBody(Statement& statement, std::string_view end) {
    const int callers = in_.Mentions(kCallerName);
    const int varargs = in_.Mentions(kVarargsName);
    const int kwargs = in_.Mentions(kKwargsName);
    const int loops = std::exchange(loops_, 0);
    statement.body = BlockThrough(end);
    loops_ = loops;
    const auto takes = [&](Name name, int before) {
      return in_.Mentions(name) > before &&
             std::ranges::none_of(statement.bindings,
                                  [&](const Binding& own) { return own.target->name == name; });
    };
    statement.takes_caller = takes(kCallerName, callers);
    statement.takes_varargs = takes(kVarargsName, varargs);
    statement.takes_kwargs = takes(kKwargsName, kwargs);
  }

  ExpressionParser in_;
  Program& program_;
  int& line_;
  int loops_ = 0;  // Those that `break` could leave.
};

}  // namespace

void Parse(std::string_view source, Program& program, int& line) {
  Parser(source, program, line).Run();
}

}  // namespace sardine::jinja
