// Calling a built-in, and the global functions.
#include "engine/text/chat/jinja/builtins.h"

#include <algorithm>
#include <ctime>

#include "base/utf8.h"
#include "engine/text/chat/jinja/operators.h"
#include "engine/text/chat/jinja/printing.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::jinja {
namespace {

Value MakeRange(const Call& call) {
  constexpr int64_t kMaxItems = 100000;  // As in Jinja's sandbox.
  const int64_t stop = call.IntOr(1, call[0].AsInt());
  const int64_t step = call.IntOr(2, 1);
  if (step == 0) Fail("a range's step cannot be zero");
  ListBuilder out(call.heap);
  for (int64_t i = call.bound[1] ? call[0].integer : 0; step > 0 ? i < stop : i > stop;) {
    if (out.list().size == kMaxItems) Fail("a range has more than ", kMaxItems, " items");
    out.Add(Value::Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return out.value(Kind::kRange);
}

Value MakeDict(const Call& call) {
  Heap& heap = call.heap;
  if (call.arguments.positional.size() > 1) Fail("a dict is made from at most one value");
  Dict* dict = heap.NewDict();
  for (const Value& source : call.arguments.positional) {
    source.CheckDefined();
    for (const Value& item :
         source.Is(Kind::kDict) ? Items(heap, *source.dict) : Iterate(heap, source)) {
      const List pair = Iterate(heap, item);
      if (pair.size != 2) Fail("a dict is made from pairs");
      dict->Set(heap, pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : call.arguments.NamedEntries()) dict->Set(heap, name, value);
  return Value::Of(dict);
}

void CheckNamespaceName(const Value& name) {
  if (name.Is(Kind::kString) && name.text.view().starts_with('_')) {
    Fail("a namespace cannot hold ", Quote(name.text.view()), ", which starts with _");
  }
}

Value MakeNamespace(const Call& call) {
  Dict* dict = MakeDict(call).dict;
  for (const Dict::Entry& entry : dict->entries()) CheckNamespaceName(entry.key);
  return Value::Of(dict, Kind::kNamespace);
}

// The message is the template's word to the caller, so it is kept readable, but on one line.
Value RaiseException(const Call& call) {
  constexpr int64_t kMaxChars = 400;
  const std::string_view text = Str(call.heap, call[0]).view();
  const size_t end = CharOffset(call.heap, text, kMaxChars).value_or(text.size());
  std::string message;
  for (size_t at = 0; at < end;) {
    const char32_t c = NextChar(text, at);
    AppendChar(IsPrintable(c) ? c : U' ', message);
  }
  Fail(message, end < text.size() ? "..." : "");
}

// In local time with no zone, as Python's datetime.now() is.
Value StrftimeNow(const Call& call) {
  constexpr size_t kMaxFormatBytes = 1024;
  const Text given = call[0].AsText();
  if (given.size > kMaxFormatBytes) Fail("a time's format is longer than ", kMaxFormatBytes);
  const LocalTime now = call.heap.Now();
  const int64_t seconds = now.microseconds / 1000000;
  std::string format = " ";  // So that an empty result means failure.
  for (std::string_view rest = given.view(); !rest.empty();) {
    const std::string_view piece = rest.substr(0, rest[0] == '%' ? 2 : 1);
    if (piece == "%f") {
      format += Cat(absl::Dec(now.microseconds % 1000000, absl::kZeroPad6));
    } else if (piece == "%s") {  // The C library would go by this process's zone.
      format += Cat(seconds);
    } else if (piece != "%z" && piece != "%Z") {
      format += piece;
    }
    rest.remove_prefix(piece.size());
  }
  const std::time_t shifted = seconds + now.utc_offset;
  std::tm local = {};
  gmtime_r(&shifted, &local);
  std::string text(16 * kMaxFormatBytes, '\0');
  call.heap.Scan(text.size());
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &local));
  if (text.empty() || !IsValidUtf8(text)) Fail("cannot format a time as ", Quote(given.view()));
  return Value::String(call.heap.NewText(text, given.Typed()).From(1));
}

constexpr Builtin kFunctions[] = {
    {"dict", "*", MakeDict},
    {"namespace", "*", MakeNamespace},
    {"raise_exception", "message", RaiseException},
    {"range", "start stop? step?", MakeRange},
    {"strftime_now", "format", StrftimeNow},
};

}  // namespace

bool Call::Flag(size_t i) const { return Truthy((*this)[i]); }

Value Invoke(Heap& heap, const Builtin& builtin, const Value& self, const Arguments& arguments) {
  const Heap::Level level(heap);
  heap.Step(1 + arguments.positional.size());
  Call call = {.heap = heap, .self = self, .arguments = arguments};
  if (builtin.parameters == "*") return builtin.function(call);

  const std::span<const Dict::Entry> named = arguments.NamedEntries();
  size_t count = 0;
  size_t used = 0;
  for (std::string_view rest = builtin.parameters; !rest.empty(); ++count) {
    std::string_view name = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    const bool optional = name.ends_with('?');
    if (optional) name.remove_suffix(1);
    const auto given = std::ranges::find(
        named, name, [](const Dict::Entry& entry) { return entry.key.text.view(); });
    if (count < arguments.positional.size()) {
      call.bound[count] = arguments.positional[count];
    } else if (given != named.end()) {
      call.bound[count] = given->value;
      ++used;
    } else if (!optional) {
      Fail(builtin.name, " lacks the argument ", name);
    }
  }
  if (arguments.positional.size() > count || used < named.size()) {
    Fail(builtin.name, " is given an argument that it does not take");
  }
  return builtin.function(call);
}

const Builtin* FindIn(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* FindFunction(std::string_view name) { return FindIn(kFunctions, name); }

List Items(Heap& heap, const Dict& dict) {
  // The pairs share one buffer.
  ListBuilder flat(heap);
  ListBuilder out(heap);
  for (const auto& [key, value] : dict.entries()) {
    flat.Add(key);
    flat.Add(value);
    out.Add(Value::Of(flat.list().Between(flat.list().size - 2, flat.list().size), Kind::kTuple));
  }
  return out.list();
}

void SetInNamespace(Heap& heap, Dict& space, const Value& name, const Value& value) {
  CheckNamespaceName(name);
  space.Set(heap, name, value);
}

}  // namespace sardine::jinja
