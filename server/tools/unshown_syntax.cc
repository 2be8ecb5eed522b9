#include "server/tools/unshown_syntax.h"

#include <algorithm>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/learn_arguments.h"
#include "server/tools/pattern.h"
#include "server/tools/probe.h"

namespace sardine::tools {
namespace {

const std::string_view kName(&kNameSlot, 1);

CallSyntax::Envelope UsualEnvelope() {
  return {Cat(R"({"name": ")", kName, R"(", "arguments": )"), "}", "name", "arguments"};
}

// A reply of several messages has the template's calls as `to=NAME<channel>word type<message>`. The
// models themselves mostly put the channel first, and a token before the type.
void AddChannelStarts(FrameSyntax& frame, CallSyntax& calls) {
  const std::string own = calls.starts[0];
  const std::string text_start = frame.text_starts[0];
  const std::vector<std::string_view> text = Atoms(text_start);
  if (text.size() != 3 || !IsTag(text[0]) || !IsTag(text[2])) return;
  const std::string channel(text[0]);
  const std::string message(text[2]);
  const std::string_view recipient = Before(own, channel);
  const std::vector<std::string_view> words = Atoms(Before(After(own, channel), message));
  if (!HasSlot(recipient, kNameSlot) || words.size() != 2 || !own.ends_with(message)) return;

  const std::string_view any(&kAnySlot, 1);
  const std::string named = Cat(channel, words[0]);
  calls.starts.push_back(Cat(named, recipient, message));
  for (const char* gap : {" ", " <|constrain|>"}) {
    calls.starts.push_back(Cat(named, recipient, gap, words[1], message));
    calls.starts.push_back(Cat(channel, any, recipient, gap, any, message));
    frame.text_starts.push_back(Cat(channel, text[1], gap, any, message));
  }
  calls.starts.push_back(Cat(recipient, named, " <|constrain|>", words[1], message));
  calls.starts.push_back(Cat(recipient, channel, any, message));
  frame.text_starts.push_back(named + message);  // A few words for the user, before a call.
}

// Calls that are bare JSON in past turns may have a marker in a reply.
void AddMarkedStarts(std::string_view listing, CallSyntax& calls) {
  const CallSyntax::Envelope envelope = calls.envelope.value_or(CallSyntax::Envelope());
  if (envelope.arguments_key == "parameters") calls.starts.push_back("<|python_tag|>");
  // The one that the template's own example has, as in functools[{"name": ...
  const std::string_view before = Before(listing, Cat("[{\"", envelope.name_key, "\":"));
  const std::vector<std::string_view> atoms = Atoms(before);
  if (!atoms.empty() && TrailingSpace(before).empty() && IsWordChar(atoms.back()[0])) {
    calls.starts.push_back(Cat(atoms.back(), "["));
    calls.ends.push_back("]");
  }
  if (calls.nexts.empty()) return;
  calls.nexts.insert(calls.nexts.end(), {",", ";"});
}

}  // namespace

CallSyntax HermesCalls() {
  return {.starts = {"<tool_call>\n"},
          .envelope = UsualEnvelope(),
          .close = "\n</tool_call>",
          .nexts = {"\n<tool_call>\n"},
          .ends = {""}};
}

std::optional<CallSyntax> MentionedCalls(std::string_view text) {
  using Arguments = CallSyntax::Arguments;
  const std::string_view key(&kKeySlot, 1);
  if (Shows(text, "<tool_call>") && Shows(text, "<arg_key>")) {
    return CallSyntax{.starts = {Cat("<tool_call>", kName, "\n")},
                      .arguments = Arguments::kMembers,
                      .notation = TaggedNotation(
                          {Cat("<arg_key>", key, "</arg_key>\n<arg_value>"), "</arg_value>\n"}),
                      .close = "</tool_call>",
                      .nexts = {Cat("\n<tool_call>", kName, "\n")},
                      .ends = {""}};
  }
  if (Shows(text, "<tool_call>") && Shows(text, R"("name")")) return HermesCalls();
  if (Shows(text, "<|tool_call|>")) {
    return CallSyntax{
        .starts = {"<|tool_call|>["}, .envelope = UsualEnvelope(), .nexts = {", "}, .ends = {"]"}};
  }
  if (Shows(text, "<|tool_calls_section_begin|>")) {
    const std::string call = Cat("<|tool_call_begin|>functions.", kName, ":",
                                 std::string_view(&kIndexSlot, 1), "<|tool_call_argument_begin|>");
    return CallSyntax{.starts = {"<|tool_calls_section_begin|>" + call},
                      .close = "<|tool_call_end|>",
                      .nexts = {call},
                      .ends = {"<|tool_calls_section_end|>"}};
  }
  if (Shows(text, "<|tool_list_start|>") || Shows(text, "<|tool_call_start|>")) {
    return CallSyntax{.starts = {Cat("<|tool_call_start|>[", kName, "(")},
                      .arguments = Arguments::kMembers,
                      .notation = PythonNotation(),
                      .close = ")",
                      .nexts = {Cat(", ", kName, "(")},
                      .ends = {"]<|tool_call_end|>"}};
  }
  return std::nullopt;
}

void AddOtherStarts(std::string_view listing, FrameSyntax& frame, CallSyntax& calls) {
  if (frame.wraps_text()) AddChannelStarts(frame, calls);
  if (calls.envelope && IsBlank(calls.starts[0])) AddMarkedStarts(listing, calls);
}

}  // namespace sardine::tools
