#include "server/tools/learn_arguments.h"

#include <utility>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/pattern.h"
#include "server/tools/probe.h"

namespace sardine::tools {
namespace {

using grammar::Notation;
using ReplyTo = absl::FunctionRef<std::string(std::string_view)>;

constexpr char kNumber[] = "70707";  // As in kSampleArguments.
constexpr char kOtherNumber[] = "80808";
constexpr char kWord[] = "probe_value";

std::string WithKeySlots(std::string_view reply) {
  const std::string slot(1, kKeySlot);
  return Replaced(reply, {{kProbeKey, slot}, {kProbeOtherKey, slot}});
}

// From the first argument's name on, in a call with that value.
std::string FromKey(ReplyTo reply_to, std::string_view value) {
  const std::string reply = WithKeySlots(reply_to(Cat("{\"", kProbeKey, "\": ", value, "}")));
  return reply.substr(std::min(reply.find(kKeySlot), reply.size()));
}

std::string TwoMembers(ReplyTo reply_to) {
  return WithKeySlots(reply_to(
      Cat("{\"", kProbeKey, "\": ", kNumber, ", \"", kProbeOtherKey, "\": ", kOtherNumber, "}")));
}

std::optional<std::string> LearnObject(std::string_view reply, ReplyTo reply_to,
                                       CallSyntax& calls) {
  const size_t key = reply.find(kProbeKey);
  const size_t open = reply.rfind('{', key);
  const size_t close = reply.find('}', key);
  if (open == std::string_view::npos || close == std::string_view::npos) return std::nullopt;
  const std::string_view object = reply.substr(open, close + 1 - open);
  if (Replaced(object, {{kProbeKey, ""}, {kNumber, ""}}).find_first_not_of("{}:\"' \t\r\n") !=
      std::string::npos) {
    return std::nullopt;
  }
  const std::string text = FromKey(reply_to, Cat("\"", kWord, "\""));
  const std::string_view quote = Trimmed(After(Before(text, kWord), ":"));
  if (quote.size() > 1) {
    const std::string two = TwoMembers(reply_to);
    const std::string_view between = Before(After(two, kNumber), kOtherNumber);
    const size_t slot = between.find(kKeySlot);
    if (slot == std::string_view::npos) return std::nullopt;
    calls.notation = {.separator = std::string(between.substr(0, slot)),
                      .quote = std::string(quote)};
    calls.notation.members.fill({std::string(between.substr(slot)), ""});
  }
  return std::string(object);
}

// Some syntaxes name each value's type between its name and itself.
void LearnTypes(ReplyTo reply_to, std::string_view of_number, std::string_view of_string,
                Notation& notation) {
  const std::string lead(Before(notation.members[0].before, std::string(1, kKeySlot)));
  const size_t same = std::ranges::mismatch(of_number, of_string).in1 - of_number.begin();
  const auto differs =
      std::mismatch(of_number.rbegin(), of_number.rend(), of_string.rbegin(), of_string.rend());
  std::string_view end = of_number.substr(of_number.rend() - differs.first);
  while (!end.empty() && IsWordChar(end.front())) end.remove_prefix(1);
  if (end.empty()) return;
  notation.members[Notation::kString].before = lead + std::string(of_string);
  const std::pair<Notation::Type, const char*> samples[] = {{Notation::kBoolean, "true"},
                                                            {Notation::kNull, "null"},
                                                            {Notation::kArray, "[1]"},
                                                            {Notation::kObject, R"({"a": 1})"}};
  for (const auto& [type, value] : samples) {
    const std::string text = FromKey(reply_to, value);
    const size_t at = text.find(end, same);
    if (at != std::string::npos && at < of_number.size() + 16) {
      notation.members[type].before = lead + text.substr(0, at + end.size());
    }
  }
}

void LearnValues(ReplyTo reply_to, std::string_view of_number, CallSyntax& calls) {
  Notation& notation = calls.notation;
  const std::string text = FromKey(reply_to, Cat("\"", kWord, "\""));
  const std::string_view of_string = Before(text, kWord);
  notation.bare_strings = of_string != Cat(of_number, "\"");
  if (notation.bare_strings && of_string != of_number) {
    LearnTypes(reply_to, of_number, of_string, notation);
  }
  notation.python = Shows(FromKey(reply_to, "true"), "True");
  calls.cdata = Shows(FromKey(reply_to, R"("a <b>\n& c")"), "<![CDATA[");
  const std::string array = FromKey(reply_to, Cat("[", kNumber, "]"));
  const std::string_view before_item = Before(array, kNumber);
  if (before_item.ends_with('>') && before_item.size() > of_number.size()) {
    const std::string_view tag = before_item.substr(of_number.size());
    calls.nested_tag_prefix = Trimmed(tag.substr(0, tag.rfind('<')));
  }
}

// What two members have in common is the member, and the rest is around or between them.
std::optional<std::string> LearnMembers(std::string_view reply, ReplyTo reply_to,
                                        CallSyntax& calls) {
  const std::string one = WithKeySlots(reply);
  const std::string two = TwoMembers(reply_to);
  const std::string_view rest = After(one, kNumber);
  const std::string_view between = Before(After(two, kNumber), kOtherNumber);
  std::string_view after = CommonStart(rest, between);
  const std::string_view next = between.substr(CommonStart(between, rest).size());
  const std::string_view before = CommonEnd(Before(one, kNumber), next);
  std::string_view separator = next.substr(0, next.size() - CommonEnd(next, before).size());
  if (std::ranges::count(before, kKeySlot) != 1) return std::nullopt;

  calls.arguments = CallSyntax::Arguments::kMembers;
  if (IsBlank(after)) {
    if (Trimmed(before.substr(1)) != "=") return std::nullopt;
    calls.notation = PythonNotation();
    calls.notation.members.fill({std::string(before), ""});
    if (Trimmed(separator) == ",") calls.notation.separator = separator;
    return Filled(Cat(before, kNumber), kKeySlot, kProbeKey);
  }
  // A call with no arguments must not get the line break that follows each.
  if (IsBlank(separator) && rest.substr(after.size()).starts_with(separator)) {
    after = rest.substr(0, after.size() + std::exchange(separator, "").size());
  }
  calls.notation = TaggedNotation({std::string(before), std::string(after)});
  calls.notation.separator = separator;
  LearnValues(reply_to, before.substr(before.find(kKeySlot)), calls);
  return Filled(Cat(before, kNumber, after), kKeySlot, kProbeKey);
}

}  // namespace

Notation PythonNotation() {
  Notation notation = {.separator = ", ", .python = true};
  notation.members.fill({Cat(std::string(1, kKeySlot), "="), ""});
  return notation;
}

Notation TaggedNotation(const Notation::Member& member) {
  Notation notation = {.bare_strings = true};
  notation.members.fill(member);
  return notation;
}

std::optional<std::string> LearnArguments(ReplyTo reply_to, CallSyntax& calls) {
  const std::string reply = reply_to(kSampleArguments);
  if (!Shows(After(reply, kProbeKey), kNumber)) return std::nullopt;
  if (std::optional<std::string> object = LearnObject(reply, reply_to, calls)) return object;
  // Python, from a template that puts every value in quotes.
  if (std::string quoted = Cat(kProbeKey, "=\"", kNumber, "\""); Shows(reply, "(" + quoted)) {
    calls.arguments = CallSyntax::Arguments::kMembers;
    calls.notation = PythonNotation();
    return quoted;
  }
  return LearnMembers(reply, reply_to, calls);
}

}  // namespace sardine::tools
