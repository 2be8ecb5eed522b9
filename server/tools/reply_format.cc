#include "server/tools/reply_format.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/call_format.h"

namespace sardine::tools {

using grammar::ResponseFormat;

namespace {

using Place = ReplyStart::Place;

class ReplyFormatWriter {
 public:
  ReplyFormatWriter(const ReplyRules& rules, const std::optional<ResponseFormat>& text)
      : rules_(rules), syntax_(*rules.syntax), frame_(syntax_.frame), text_(text) {
    for (const std::string& start : syntax_.calls.starts) {
      if (syntax_.CountsAnywhere(start)) Forbid(start, call_marks_);
    }
    for (const std::string& start : syntax_.calls.starts_after_text) Forbid(start, call_marks_);
  }

  absl::StatusOr<ResponseFormat> Write(std::span<const chat::Tool* const> tools) const {
    std::vector<ResponseFormat> replies;
    if (!rules_.calls_only) replies.push_back(ResponseFormat::Sequence({Thinking(), WholeText()}));
    for (auto& [rests, ways] : tools.empty() ? Ways() : WaysToCalls()) {
      ASSIGN_OR_RETURN(ResponseFormat calls, CallsFormat(rules_, tools, rests));
      replies.push_back(
          ResponseFormat::Sequence({ResponseFormat::Choice(std::move(ways)), std::move(calls)}));
    }
    return ResponseFormat::Choice(std::move(replies));
  }

 private:
  // All that may come before the first call's name, by how its start goes on from there. So the
  // tools' schemas are there once for each, and for most syntaxes once.
  using Ways = std::map<Patterns, std::vector<ResponseFormat>>;

  Ways WaysToCalls() const {
    const CallSyntax& calls = syntax_.calls;
    Patterns anywhere = calls.starts;
    std::erase_if(anywhere, [&](const auto& start) { return !syntax_.CountsAnywhere(start); });
    Patterns after_text = syntax_.calls.starts_after_text;
    if (!frame_.wraps_text() || after_text.empty()) {
      after_text.insert(after_text.end(), anywhere.begin(), anywhere.end());
    }
    Ways ways;
    const bool in_message = rules_.start == Place::kText && frame_.wraps_text();
    // Where the prompt ends the thinking, it may leave the line break after that to the model.
    const bool after_thought = rules_.start == Place::kAnswer && frame_.thinks();
    AddWays(after_thought ? Gap() : Thinking(),
            in_message && !after_text.empty() ? after_text : calls.starts, ways);
    if (MayThink() && !frame_.wraps_text()) AddWays(OpenThought(), anywhere, ways);
    if (!rules_.calls_only && !text_) {
      AddWays(ResponseFormat::Sequence({Thinking(), FreeText()}), after_text, ways);
    }
    // One message of text, in any channel, may come before the one with the call.
    if (!rules_.calls_only && !text_ && frame_.wraps_text() && MayThink()) {
      std::vector<ResponseFormat> starts;
      for (const std::string& start : frame_.text_starts) {
        if (!HasSlot(start, kAnySlot)) starts.push_back(Written(start));
      }
      AddWays(ResponseFormat::Sequence({Thinking(), ResponseFormat::Choice(std::move(starts)),
                                        ResponseFormat::TextWithout(call_marks_),
                                        Written(frame_.thought_end)}),
              calls.starts, ways);
    }
    return ways;
  }

  void AddWays(const ResponseFormat& before, const Patterns& starts, Ways& ways) const {
    std::map<std::string_view, Patterns> rests;
    for (const std::string& start : starts) {
      if (HasSlot(start, kAnySlot)) continue;
      Patterns& own = rests[LeadOf(start)];
      std::string rest = RestOf(start, syntax_.calls);
      if (std::ranges::count(own, rest) == 0) own.push_back(std::move(rest));
    }
    std::map<Patterns, std::vector<ResponseFormat>> leads;
    for (const auto& [lead, own] : rests) leads[own].push_back(Written(lead));
    for (auto& [own, formats] : leads) {
      ways[own].push_back(
          ResponseFormat::Sequence({before, ResponseFormat::Choice(std::move(formats))}));
    }
  }

  // The whitespace that a pattern starts with may have come with what is before it.
  ResponseFormat Written(std::string_view pattern) const {
    const std::string_view space = LeadingSpace(pattern);
    ResponseFormat rest = PatternFormat(pattern.substr(space.size()), syntax_.traits);
    if (space.empty()) return rest;
    return ResponseFormat::Sequence(
        {ResponseFormat::Optional(PatternFormat(space, syntax_.traits)), std::move(rest)});
  }

  // Adds as much of a pattern's start as is always spelled alike, unless it needs a token.
  void Forbid(std::string_view pattern, std::vector<std::string>& marks) const {
    pattern = Trimmed(pattern);
    const auto ends = [](char c) { return absl::ascii_isspace(c) || IsSlot(c); };
    std::string mark(pattern.begin(), std::ranges::find_if(pattern, ends));
    if (const std::vector<std::string_view> atoms = Atoms(mark);
        !atoms.empty() && IsTag(atoms[0])) {
      mark = std::string(atoms[0]);
    }
    if (mark.empty() || syntax_.coded.codes.Coded(mark) != mark) return;
    // Text needs a bracket or two, so then the tools' names tell.
    constexpr size_t kMinMarkBytes = 4;
    const bool named = pattern.substr(mark.size()).starts_with(kNameSlot) && !rules_.tools.empty();
    if (!named || mark.size() >= kMinMarkBytes) return marks.push_back(std::move(mark));
    for (const auto& [name, schema] : rules_.tools) marks.push_back(mark + name);
  }

  bool MayThink() const { return rules_.start == Place::kOpen || rules_.start == Place::kThinking; }

  ResponseFormat OpenThought() const {
    std::vector<std::string> marks = rules_.tools.empty() ? Patterns() : call_marks_;
    Forbid(frame_.thought_end, marks);
    ResponseFormat thought = ResponseFormat::TextWithout(std::move(marks));
    if (rules_.start == Place::kThinking) return thought;
    const std::string_view start = frame_.thought_start;
    return ResponseFormat::Sequence(
        {Written(start.substr(0, start.size() - TrailingSpace(start).size())), std::move(thought)});
  }

  ResponseFormat Gap() const {
    const std::string_view gap = rules_.GapAfterThought();
    std::vector<ResponseFormat> gaps;
    for (size_t size = rules_.exact_gap ? gap.size() : 0; size <= gap.size(); ++size) {
      gaps.push_back(ResponseFormat::Text(std::string(gap.substr(0, size))));
    }
    return ResponseFormat::Choice(std::move(gaps));
  }

  ResponseFormat Thinking() const {
    if (!MayThink()) return ResponseFormat::Text("");
    const bool may_skip = rules_.start == Place::kOpen && !frame_.wraps_text();
    ResponseFormat thought = ResponseFormat::Sequence(
        {may_skip ? ResponseFormat::Optional(OpenThought()) : OpenThought(),
         PatternFormat(Trimmed(frame_.thought_end), syntax_.traits), Gap()});
    return rules_.start == Place::kOpen ? ResponseFormat::Optional(std::move(thought)) : thought;
  }

  ResponseFormat TextStart() const {
    const bool due = frame_.wraps_text() && rules_.start != Place::kText;
    return due ? Written(frame_.text_starts[0]) : ResponseFormat::Text("");
  }

  ResponseFormat FreeText() const {
    const Patterns& starts = syntax_.calls.starts;
    if (frame_.wraps_text() || std::ranges::none_of(starts, CallSyntax::IsBare)) {
      return ResponseFormat::Sequence({TextStart(), ResponseFormat::TextWithout(call_marks_)});
    }
    // Its first character is apart, so the rest must not go on with a marker that this began.
    std::vector<std::string> marks = call_marks_;
    if (rules_.start == Place::kOpen) Forbid(frame_.thought_start, marks);
    for (std::string& mark : marks)
      mark.erase(0, mark.size() > 2 && absl::ascii_isascii(mark[0]) ? 1 : 0);
    const bool list = std::ranges::any_of(
        starts, [](const std::string& start) { return Trimmed(start).starts_with('['); });
    return ResponseFormat::Sequence(
        {ResponseFormat::Space(), ResponseFormat::Regex(list ? R"([^\[\s])" : R"([^{\s])", "text"),
         ResponseFormat::TextWithout(std::move(marks))});
  }

  ResponseFormat WholeText() const {
    std::vector<ResponseFormat> parts;
    if (text_) {
      parts = {ResponseFormat::Optional(TextStart()), *text_};
    } else {
      parts = {FreeText()};
    }
    if (!frame_.text_ends.empty()) {
      parts.push_back(ResponseFormat::Optional(Written(frame_.text_ends[0])));
    }
    return ResponseFormat::Sequence(std::move(parts));
  }

  const ReplyRules& rules_;
  const ChatSyntax& syntax_;
  const FrameSyntax& frame_;
  const std::optional<ResponseFormat>& text_;
  std::vector<std::string> call_marks_;  // What free text must not hold, lest it start a call.
};

}  // namespace

absl::StatusOr<ResponseFormat> ReplyFormat(const ReplyRules& rules,
                                           std::span<const chat::Tool* const> tools,
                                           const std::optional<ResponseFormat>& text) {
  return ReplyFormatWriter(rules, text).Write(tools);
}

}  // namespace sardine::tools
