#include "engine/text/chat/jinja/evaluator.h"

#include <algorithm>

#include "base/counted_heap.h"
#include "engine/text/chat/jinja/builtins.h"
#include "engine/text/chat/jinja/printing.h"

namespace sardine::jinja {

// The variables that are set at the top, in one pass of a loop, in a call or in a block.
struct Scope {
  Scope* parent = nullptr;
  bool kept = false;  // By a macro or a loop's condition, which may be used after its end.
  std::vector<std::pair<Name, Value>> variables;
};

struct Macro {
  const Statement* definition;
  Scope* scope;
};

namespace {

enum class Flow { kNext, kBreak, kContinue };

class Evaluator {
 public:
  Evaluator(const Program& program, const Dict& variables, Heap& heap, int& line)
      : heap_(heap), line_(line) {
    for (const Text name : program.names) {
      const Value* given = variables.Find(heap, Value::String(name));
      const Builtin* function = FindFunction(name.view());
      globals_.push_back(given != nullptr      ? *given
                         : function != nullptr ? heap.NewMethod(function, Value::None())
                                               : Value::Undefined(name));
    }
  }

  Text Render(const Body& body) {
    const Frame frame(*this, nullptr);
    TextBuilder out(heap_);
    Run(body, out);
    return out.text();
  }

 private:
  // Makes a new scope the current one while it lives.
  class Frame {
   public:
    Frame(Evaluator& evaluator, Scope* parent) : evaluator_(evaluator), before_(evaluator.scope_) {
      if (evaluator.spare_scopes_.empty()) {
        evaluator.heap_.Use(sizeof(Scope));
        evaluator.spare_scopes_.push_back(&evaluator.scopes_.emplace_back());
      }
      evaluator.scope_ = evaluator.spare_scopes_.back();
      evaluator.spare_scopes_.pop_back();
      evaluator.scope_->parent = parent;
      evaluator.scope_->variables.clear();
    }
    Frame(const Frame&) = delete;
    ~Frame() {
      const MustAllocate must_allocate;  // A destructor cannot throw.
      Scope* scope = std::exchange(evaluator_.scope_, before_);
      if (!scope->kept) evaluator_.spare_scopes_.push_back(scope);
    }

   private:
    Evaluator& evaluator_;
    Scope* before_;
  };

  Scope* KeepScope() {
    for (Scope* scope = scope_; scope != nullptr && !scope->kept; scope = scope->parent) {
      scope->kept = true;
    }
    return scope_;
  }

  Value* FindIn(Scope& scope, Name name) {
    heap_.Step(1 + scope.variables.size() / 16);
    for (auto& [own, value] : scope.variables) {
      if (own == name) return &value;
    }
    return nullptr;
  }

  Value Get(Name name) {
    for (Scope* scope = scope_; scope != nullptr; scope = scope->parent) {
      if (const Value* found = FindIn(*scope, name)) return *found;
    }
    return globals_[name];
  }

  void Set(Name name, const Value& value) {
    if (Value* found = FindIn(*scope_, name)) {
      *found = value;
      return;
    }
    auto& variables = scope_->variables;
    if (variables.size() == variables.capacity()) {
      heap_.Use(std::max<size_t>(variables.size(), 1) * sizeof(variables[0]));
    }
    variables.emplace_back(name, value);
  }

  void Assign(const Expression& target, const Value& value) {
    if (target.type == Expression::kVariable) return Set(target.name, value);
    if (target.type == Expression::kAttribute) {
      const Value owner = Eval(*target.operands[0]);
      if (!owner.Is(Kind::kNamespace)) Fail("only a namespace's attributes can be set");
      return SetInNamespace(heap_, *owner.dict, target.value, value);
    }
    const Heap::Level level(heap_);
    const List items = Iterate(heap_, value);
    if (items.size != target.operands.size()) {
      Fail("cannot unpack ", items.size, " values into ", target.operands.size(), " names");
    }
    for (uint32_t i = 0; i < items.size; ++i) Assign(*target.operands[i], items[i]);
  }

  Flow Run(const Body& body, TextBuilder& out) {
    const Heap::Level level(heap_);
    for (const Statement* statement : body) {
      line_ = statement->line;
      heap_.Step();
      if (const Flow flow = Run(*statement, out); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow RunInScope(const Body& body, TextBuilder& out) {
    const Frame frame(*this, scope_);
    return Run(body, out);
  }

  Flow Run(const Statement& statement, TextBuilder& out) {
    switch (statement.type) {
      case Statement::kPrint:
        out.Add(Str(heap_, Eval(*statement.value)));
        break;
      case Statement::kIf:
        return Run(Truthy(Eval(*statement.condition)) ? statement.body : statement.otherwise, out);
      case Statement::kFor:
        return RunFor(statement, out);
      case Statement::kSet:
        Assign(*statement.target, Eval(*statement.value));
        break;
      case Statement::kBlock:
        return RunBlock(statement, out);
      case Statement::kMacro:
        Assign(*statement.target, NewMacro(statement));
        break;
      case Statement::kCall:
        out.Add(Str(heap_, EvalCall(*statement.value, &statement)));
        break;
      case Statement::kWith:
        return RunWith(statement, out);
      case Statement::kBreak:
        return Flow::kBreak;
      case Statement::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow RunFor(const Statement& statement, TextBuilder& out) {
    Loop& loop = *heap_.NewLoop();
    loop.source = Iterate(heap_, Eval(*statement.value));
    if (statement.condition != nullptr) {
      loop.condition = [this, &statement, outer = KeepScope()](const Value& item) {
        const Frame frame(*this, outer);
        Assign(*statement.target, item);
        return Truthy(Eval(*statement.condition));
      };
    }
    bool finished_a_pass = false;  // As in Jinja, `else` runs unless one reaches the body's end.
    for (size_t i = 0; loop.Has(heap_, i); ++i) {
      line_ = statement.line;
      loop.index = i;
      const Frame frame(*this, scope_);
      Assign(*statement.target, Value(loop.Item(i)));
      Set(kLoopName, {.kind = Kind::kLoop, .loop = &loop});
      const Flow flow = Run(statement.body, out);
      if (flow == Flow::kBreak) break;
      finished_a_pass |= flow == Flow::kNext;
    }
    return finished_a_pass ? Flow::kNext : RunInScope(statement.otherwise, out);
  }

  Flow RunBlock(const Statement& statement, TextBuilder& out) {
    TextBuilder inner(heap_);
    if (const Flow flow = RunInScope(statement.body, inner); flow != Flow::kNext) return flow;
    block_ = inner.text();
    const Value value = Eval(*statement.value);
    if (statement.target != nullptr) {
      Assign(*statement.target, value);
    } else {
      out.Add(value.AsText());
    }
    return Flow::kNext;
  }

  Flow RunWith(const Statement& statement, TextBuilder& out) {
    ListBuilder values(heap_);
    for (const Binding& binding : statement.bindings) values.Add(Eval(*binding.value));
    const Frame frame(*this, scope_);
    for (size_t i = 0; i < statement.bindings.size(); ++i) {
      Assign(*statement.bindings[i].target, values.list()[i]);
    }
    return Run(statement.body, out);
  }

  Value NewMacro(const Statement& definition) {
    heap_.Use(sizeof(Macro));
    return {.kind = Kind::kMacro, .macro = &macros_.emplace_back(Macro{&definition, KeepScope()})};
  }

  // Sets a macro's parameters in the current scope.
  void Bind(const Statement& macro, const Arguments& arguments) {
    const std::vector<Binding>& parameters = macro.bindings;
    const std::vector<Value>& positional = arguments.positional;
    Dict* extra = macro.takes_kwargs ? heap_.NewDict() : nullptr;
    for (size_t i = 0; i < std::min(parameters.size(), positional.size()); ++i) {
      Set(parameters[i].target->name, positional[i]);
    }
    for (const Dict::Entry& named : arguments.NamedEntries()) {
      const auto own = std::ranges::find_if(parameters, [&](const Binding& parameter) {
        return Equal(heap_, parameter.target->value, named.key);
      });
      if (own != parameters.end() && own - parameters.begin() >= std::ssize(positional)) {
        Set(own->target->name, named.value);
      } else if (macro.takes_caller && named.key.text.view() == "caller") {
        Set(kCallerName, named.value);
      } else if (extra != nullptr) {
        extra->Set(heap_, named.key, named.value);
      } else {
        Fail("a macro does not take the argument ", Quote(named.key.text.view()));
      }
    }
    if (extra != nullptr) Set(kKwargsName, Value::Of(extra));
    if (macro.takes_varargs) {
      ListBuilder rest(heap_);
      for (size_t i = parameters.size(); i < positional.size(); ++i) rest.Add(positional[i]);
      Set(kVarargsName, rest.value(Kind::kTuple));
    } else if (positional.size() > parameters.size()) {
      Fail("a macro is given more than its ", parameters.size(), " arguments");
    }
    for (const auto& [target, fallback] : parameters) {
      if (FindIn(*scope_, target->name) != nullptr) continue;
      Set(target->name, Value::Undefined(target->value.text));
      if (fallback != nullptr) Set(target->name, Eval(*fallback));
    }
  }

  void AddNamed(Arguments& arguments, const Value& name, const Value& value) {
    if (arguments.named == nullptr) arguments.named = heap_.NewDict();
    if (arguments.named->Find(heap_, Value::String(name.AsText())) != nullptr) {
      Fail("the argument ", Quote(name.text.view()), " is given twice");
    }
    arguments.named->Set(heap_, name, value);
  }

  Arguments EvalArguments(const Expression& call) {
    Arguments arguments;
    for (const Expression* argument : std::span(call.operands).subspan(1)) {
      const Value value = Eval(*argument);
      if (argument->type == Expression::kNamed) {
        AddNamed(arguments, argument->value, value);
      } else if (argument->type == Expression::kSpread) {
        const List items = Iterate(heap_, value);
        heap_.Use(items.size * sizeof(Value));
        arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
      } else if (argument->type == Expression::kSpreadNamed) {
        if (!value.Is(Kind::kDict)) Fail("** needs a dict, not ", value.KindName());
        for (const auto& [name, item] : value.dict->entries()) AddNamed(arguments, name, item);
      } else {
        arguments.positional.push_back(value);
      }
    }
    return arguments;
  }

  // `caller` is the call block, or null.
  Value EvalCall(const Expression& call, const Statement* caller) {
    const Value callee = Eval(*call.operands[0]);
    Arguments arguments = EvalArguments(call);
    if (caller != nullptr) AddNamed(arguments, heap_.NewString("caller"), NewMacro(*caller));
    if (callee.Is(Kind::kMethod)) {
      return Invoke(heap_, *callee.method->builtin, callee.method->self, arguments);
    }
    callee.CheckDefined();
    if (!callee.Is(Kind::kMacro)) Fail("cannot call ", callee.KindName());
    const Frame frame(*this, callee.macro->scope);
    Bind(*callee.macro->definition, arguments);
    TextBuilder out(heap_);
    Run(callee.macro->definition->body, out);
    return out.value();
  }

  Value EvalFilter(const Expression& filter) {
    if (filter.builtin == nullptr) Fail(filter.value.text.view());
    const Value subject = Eval(*filter.operands[0]);
    return Invoke(heap_, *filter.builtin, subject, EvalArguments(filter));
  }

  Value EvalCollection(const Expression& collection) {
    ListBuilder items(heap_);
    for (const Expression* item : collection.operands) items.Add(Eval(*item));
    if (collection.type == Expression::kList) return items.value();
    if (collection.type == Expression::kTuple) return items.value(Kind::kTuple);
    Dict* dict = heap_.NewDict();
    const List flat = items.list();
    for (uint32_t i = 0; i < flat.size; i += 2) dict->Set(heap_, flat[i], flat[i + 1]);
    return Value::Of(dict);
  }

  Value EvalChain(const Expression& chain) {
    const bool comparison = chain.type == Expression::kComparison;
    Value left = Eval(*chain.operands[0]);
    for (size_t i = 0; i < chain.operators.size(); ++i) {
      const Value right = Eval(*chain.operands[i + 1]);
      const Value result = Apply(heap_, chain.operators[i], left, right);
      if (comparison && !Truthy(result)) return result;
      left = comparison ? right : result;
    }
    return comparison ? Value::Bool(true) : left;
  }

  // For the types that start by evaluating their first operand.
  Value EvalAfter(const Expression& expression, const Value& first) {
    const auto operand = [&](size_t i) { return Eval(*expression.operands[i]); };
    switch (expression.type) {
      case Expression::kAttribute:
        return GetAttribute(heap_, first, expression.value.text);
      case Expression::kItem:
        return GetItem(heap_, first, operand(1));
      case Expression::kSlice: {
        const Value bounds[] = {operand(1), operand(2), operand(3)};
        return Slice(heap_, first, bounds[0], bounds[1], bounds[2]);
      }
      case Expression::kNot:
        return Value::Bool(!Truthy(first));
      case Expression::kNegative:
        return Negate(first);
      case Expression::kPositive:
        return first.IsInteger() ? Value::Int(first.integer) : Value::Float(first.AsNumber());
      case Expression::kAnd:
        return Truthy(first) ? operand(1) : first;
      case Expression::kOr:
        return Truthy(first) ? first : operand(1);
      case Expression::kConditional:
        return operand(Truthy(first) ? 1 : 2);
      default:  // An argument with a name or stars.
        return first;
    }
  }

  Value EvalHere(const Expression& expression) {
    switch (expression.type) {
      case Expression::kLiteral:
        return expression.value;
      case Expression::kVariable:
        return Get(expression.name);
      case Expression::kBlock:
        return Value::String(block_);
      case Expression::kList:
      case Expression::kTuple:
      case Expression::kDict:
        return EvalCollection(expression);
      case Expression::kCall:
        return EvalCall(expression, nullptr);
      case Expression::kFilter:
        return EvalFilter(expression);
      case Expression::kArithmetic:
      case Expression::kComparison:
        return EvalChain(expression);
      default:
        return EvalAfter(expression, Eval(*expression.operands[0]));
    }
  }

  Value Eval(const Expression& expression) {
    const int outer_line = std::exchange(line_, expression.line);
    const Heap::Level level(heap_);
    heap_.Step();
    const Value value = EvalHere(expression);
    line_ = outer_line;  // An error leaves it at the innermost expression.
    return value;
  }

  Heap& heap_;
  int& line_;
  std::vector<Value> globals_;  // By name.
  std::deque<Scope> scopes_;
  std::vector<Scope*> spare_scopes_;
  std::deque<Macro> macros_;
  Scope* scope_ = nullptr;
  Text block_ = {};
};

}  // namespace

Text Evaluate(const Program& program, const Dict& variables, Heap& heap, int& line) {
  return Evaluator(program, variables, heap, line).Render(program.body);
}

}  // namespace sardine::jinja
