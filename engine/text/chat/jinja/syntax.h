// A parsed template.
#pragma once

#include <deque>

#include "engine/text/chat/jinja/operators.h"

namespace sardine::jinja {

// A variable's place in Program::names.
using Name = int32_t;

// The parser gives these names their places first.
inline constexpr Name kLoopName = 0;
inline constexpr Name kCallerName = 1;
inline constexpr Name kVarargsName = 2;
inline constexpr Name kKwargsName = 3;

struct Expression {
  // With each, its operands.
  enum Type {
    kLiteral,      // None. It is `value`.
    kVariable,     // None. It is `name`, spelled `value`.
    kBlock,        // None. It is the text of the block that is being filtered.
    kList,         // The items.
    kTuple,        // The items.
    kDict,         // Keys and values in turn.
    kAttribute,    // The owner of the attribute `value`.
    kItem,         // The owner and the key.
    kSlice,        // The owner, start, stop and step.
    kCall,         // The callee and the arguments.
    kFilter,       // The subject and the arguments. A test is one too.
    kNamed,        // The argument called `value`.
    kSpread,       // What follows *.
    kSpreadNamed,  // What follows **.
    kNot,          // One.
    kNegative,     // One.
    kPositive,     // One.
    kAnd,          // Two.
    kOr,           // Two.
    kArithmetic,   // One more than `operators`, which apply from left to right.
    kComparison,   // One more than `operators`, as in a < b < c.
    kConditional,  // The condition, and the values if it is true and if it is false.
  };
  Type type;
  int line;
  std::vector<const Expression*> operands;
  std::vector<Operator> operators;
  Value value = Value::None();
  Name name = 0;
  const Builtin* builtin = nullptr;  // A filter's. If it is null, `value` is the error to give.
};

struct Statement;
using Body = std::vector<const Statement*>;

// A parameter with its default, which may be null, or a variable of `with` and its value.
struct Binding {
  const Expression* target;
  const Expression* value;
};

struct Statement {
  enum Type {
    kPrint,  // `value`.
    kIf,     // `condition`, `body`, `otherwise`.
    kFor,    // `target` in `value`, if `condition` unless that is null; `body`, `otherwise`.
    kSet,    // `target` to `value`.
    kBlock,  // `body`, through the filters in `value`, is set as `target` or else printed.
    kMacro,  // `target`, `bindings`, `body`.
    kCall,   // The call `value`, with a caller made of `bindings` and `body`.
    kWith,   // `bindings`, `body`.
    kBreak,
    kContinue,
  };
  Type type;
  int line;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  std::vector<Binding> bindings;
  Body body;
  Body otherwise;
  // Whether a macro's body mentions these, which makes it take them.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct Program {
  Heap literals;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::vector<Text> names;
  Body body;
};

}  // namespace sardine::jinja
