#include "server/tools/syntax.h"

#include <algorithm>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/pattern.h"

namespace sardine::tools {
namespace {

void ForEachPattern(FrameSyntax& frame, absl::FunctionRef<void(std::string&)> visit) {
  visit(frame.thought_start);
  visit(frame.thought_end);
  for (Patterns* list : {&frame.text_starts, &frame.text_ends}) std::ranges::for_each(*list, visit);
}

void ForEachPattern(CallSyntax& calls, absl::FunctionRef<void(std::string&)> visit) {
  visit(calls.close);
  visit(calls.notation.separator);
  visit(calls.notation.quote);
  for (grammar::Notation::Member& member : calls.notation.members) {
    visit(member.before);
    visit(member.after);
  }
  for (Patterns* list : {&calls.starts, &calls.starts_after_text, &calls.nexts, &calls.ends}) {
    std::ranges::for_each(*list, visit);
  }
}

void ListStarts(const ChatSyntax& syntax, CodedSyntax& coded) {
  const CallSyntax& calls = syntax.calls;
  for (size_t i = 0; i < calls.starts.size(); ++i) {
    coded.starts.push_back(coded.calls.starts[i]);
    if (syntax.CountsAnywhere(calls.starts[i])) {
      coded.starts_in_thought.push_back(coded.calls.starts[i]);
    }
  }
  coded.starts_in_text = coded.starts_in_thought;
  const auto add = [](const std::string& start, Patterns& starts) {
    if (std::ranges::count(starts, start) == 0) starts.push_back(start);
  };
  for (const std::string& start : coded.calls.starts_after_text) {
    add(start, coded.starts);
    add(start, coded.starts_in_text);
  }
}

// Models leave tags out, as by writing two calls within one outer pair.
void ListCloses(const CallSyntax& calls, CodedSyntax& coded) {
  coded.closes = {coded.calls.close};
  const std::vector<std::string_view> tags = Atoms(calls.close);
  if (tags.size() < 2 || !std::ranges::all_of(tags, IsTag)) return;
  for (const std::string_view tag : tags) coded.closes.push_back(coded.codes.Coded(tag));
  const std::vector<std::string_view> next =
      Atoms(calls.nexts.empty() ? std::string_view() : calls.nexts[0]);
  if (!next.empty() && IsTag(next.back()) && HasSlot(next.back(), kNameSlot)) {
    coded.calls.nexts.push_back(coded.codes.Coded(next.back()));
  }
}

void ListMembers(CodedSyntax& coded) {
  const CallSyntax& calls = coded.calls;
  for (const grammar::Notation::Member& member : calls.notation.members) {
    coded.member_starts.push_back(member.before);
    coded.after_members.push_back(calls.notation.separator + member.before);
  }
  if (calls.notation.members[0].after.empty()) {
    coded.python_arguments = {coded.member_starts[0], ")"};
  }
  if (!calls.close.empty()) {
    coded.after_members.insert(coded.after_members.end(), coded.closes.begin(), coded.closes.end());
    return;
  }
  for (const Patterns* list : {&calls.nexts, &calls.ends}) {
    coded.after_members.insert(coded.after_members.end(), list->begin(), list->end());
  }
}

// Whether the template, and not the request, ended the prompt so.
bool EndsWith(const chat::Prompt& prompt, std::string_view marker) {
  constexpr size_t kMaxEndBytes = 1024;
  std::string_view end = prompt.text;
  if (!prompt.typed.empty()) end.remove_prefix(prompt.typed.back().end);
  end.remove_prefix(end.size() - std::min(end.size(), kMaxEndBytes));
  return !IsBlank(marker) && WithoutEnd(end, marker).has_value();
}

}  // namespace

bool CallSyntax::IsBare(std::string_view start) {
  const std::string_view lead = start.substr(0, start.find(kNameSlot));
  return lead.find_first_not_of("[{\" \t\r\n") == std::string_view::npos;
}

bool ChatSyntax::CountsAnywhere(std::string_view start) const {
  // Where a reply is several messages, plain words start a call only where they start a message.
  return !CallSyntax::IsBare(start) && (!frame.wraps_text() || IsTag(Atoms(start).front()));
}

const ChatSyntax& ChatSyntax::For(const chat::Chat& chat) const {
  const bool has_images = std::ranges::any_of(chat.messages, &chat::ChatMessage::has_images);
  return has_images && for_images != nullptr ? *for_images : *this;
}

ReplyStart ChatSyntax::StartAfter(const chat::Chat& chat, const chat::Prompt& prompt) const {
  using Place = ReplyStart::Place;
  if (chat.continue_final_message) {
    const chat::ChatMessage& last = chat.messages.back();
    std::string text(last.role == "assistant" ? last.LastText() : "");
    if (!prompt.text.ends_with(text)) text = Trimmed(text);
    // A format is for the answer.
    if (const std::string_view end = Trimmed(frame.thought_end);
        frame.thinks() && Shows(text, end)) {
      text.erase(0, SkipSpace(text, text.rfind(end) + end.size()));
    }
    return {Place::kText, std::move(text)};
  }
  if (frame.wraps_text() && EndsWith(prompt, frame.text_starts[0])) return {Place::kText};
  if (!frame.thinks()) return {Place::kAnswer};
  if (EndsWith(prompt, frame.thought_start)) return {Place::kThinking};
  // Among several messages, what ends a thought is also what comes before any message.
  if (!frame.wraps_text() && EndsWith(prompt, frame.thought_end)) return {Place::kAnswer};
  return {frame.thought_start.empty() ? Place::kThinking : Place::kOpen};
}

bool ChatSyntax::MarksOnlyCalls(std::string_view token) const {
  const auto within = [&](std::string_view pattern) { return Shows(pattern, token); };
  return !within(frame.thought_start) && !within(frame.thought_end) &&
         std::ranges::none_of(frame.text_starts, within) &&
         std::ranges::none_of(frame.text_ends, within) &&
         (within(calls.ends[0]) || std::ranges::none_of(calls.ends, within));
}

std::vector<int32_t> ChatSyntax::MarkerTokens() const {
  std::vector<int32_t> ids;
  for (const auto& [id, entry] : coded.codes.entries()) {
    if (!entry.hidden) ids.push_back(id);
  }
  return ids;
}

void CodeSyntax(const text::Tokenizer& tokenizer, ChatSyntax& syntax) {
  CodedSyntax coded = {.frame = syntax.frame, .calls = syntax.calls};
  TokenCodes& codes = coded.codes;
  const auto add = [&](std::string& pattern) { codes.AddFrom(pattern, tokenizer); };
  ForEachPattern(coded.frame, add);
  ForEachPattern(coded.calls, add);
  // A model that thinks aloud about its tags must be able to spell them.
  codes.AddFrom(syntax.frame.thought_start + syntax.frame.thought_end, tokenizer, /*tags=*/true);
  const auto code = [&](std::string& pattern) { pattern = codes.Coded(Trimmed(pattern)); };
  ForEachPattern(coded.frame, code);
  ForEachPattern(coded.calls, code);
  std::erase(coded.frame.text_ends, "");
  std::ranges::stable_sort(coded.calls.ends, std::greater(), &std::string::size);
  ListStarts(syntax, coded);
  ListCloses(syntax.calls, coded);
  if (syntax.calls.arguments == CallSyntax::Arguments::kMembers) ListMembers(coded);
  syntax.coded = std::move(coded);
}

}  // namespace sardine::tools
