#include "server/tools/reply_parser.h"

#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "server/tools/atoms.h"
#include "server/tools/call_id.h"

namespace sardine::tools {

ReplyParser::ReplyParser(std::shared_ptr<const ReplyRules> rules, int32_t choice)
    : rules_(std::move(rules)), choice_(choice), stops_(rules_->stops) {
  using Place = ReplyStart::Place;
  may_think_ = rules_->start == Place::kOpen;
  if (rules_->syntax == nullptr) {
    answering_ = true;
  } else if (rules_->start == Place::kText) {
    answering_ = true;
    state_ = State::kAnswer;
  } else {
    state_ = rules_->start == Place::kThinking ? State::kBeforeThought : State::kStart;
  }
}

ReplyParts ReplyParser::Push(std::string_view coded, bool may_stop) {
  may_stop_ = may_stop;
  buffer_ += answering_ ? stops_.Push(coded, may_stop) : std::string(coded);
  Run();
  return std::exchange(out_, {});
}

ReplyParts ReplyParser::Finish(bool cut) {
  ended_ = true;
  cut_ = cut;
  buffer_ += stops_.Finish();
  Run();
  return std::exchange(out_, {});
}

void ReplyParser::Run() {
  while (Step()) {
  }
  if (taken_ > buffer_.size() / 2) {
    buffer_.erase(0, taken_);
    scan_ -= std::exchange(taken_, 0);
  }
  out_.reasoning = rules_->codes.Spelled(out_.reasoning, /*all=*/false);
  out_.text = rules_->calls_only ? "" : rules_->codes.Spelled(out_.text, /*all=*/false);
}

bool ReplyParser::Step() {
  switch (state_) {
    case State::kStart:
      return AtStart();
    case State::kBeforeThought:
      return FindSolid() && Enter(State::kThinking, scan_);
    case State::kThinking:
      return InThinking();
    case State::kGap:
      return InGap();
    case State::kAnswer:
      return AtAnswer();
    case State::kText:
      return InText();
    case State::kEnvelope:
      return InEnvelope();
    case State::kArguments:
      return InArguments();
    case State::kAfterCall:
      return AfterCall();
    case State::kBetweenCalls:
      return BetweenCalls();
    case State::kDone:
      break;
  }
  taken_ = scan_ = buffer_.size();
  return false;
}

bool ReplyParser::AtStart() {
  const FrameSyntax& frame = coded().frame;
  const bool thinks = frame.thinks() && (may_think_ || frame.wraps_text());
  if (thinks || frame.wraps_text()) {
    if (!FindSolid() && !ended_) return false;
    const Match thought = thinks && !frame.thought_start.empty()
                              ? MatchPattern(frame.thought_start, From(scan_), context())
                              : Match();
    if (thought.kind == Match::kMaybe && !ended_) return false;
    if (thought.kind == Match::kYes) return Enter(State::kBeforeThought, scan_ + thought.size);
    // A model that does not want to think may say so with the end alone.
    const Match none = may_think_ && !frame.wraps_text()
                           ? MatchPattern(frame.thought_end, From(scan_), context())
                           : Match();
    if (none.kind == Match::kMaybe && !ended_) return false;
    if (none.kind == Match::kYes) return EndThought(scan_ + none.size);
    const Match text = MatchFirst(frame.text_starts, From(scan_), context());
    if (text.kind == Match::kMaybe && !ended_) return false;
    if (text.kind == Match::kYes) {
      return EnterAfterGap(State::kAnswer, scan_ + text.size,
                           TrailingSpace(rules_->syntax->frame.text_starts[text.which]));
    }
    if (frame.wraps_text() && (EndsInMarker(thought, scan_) || EndsInMarker(text, scan_))) {
      return Enter(State::kText, buffer_.size());
    }
  }
  BeginAnswer();
  return Enter(State::kAnswer, taken_);
}

bool ReplyParser::InThinking() {
  bool is_call = false;
  const Match match =
      Seek(coded().starts_in_thought, {&coded().frame.thought_end, 1}, out_.reasoning, is_call);
  if (match.kind != Match::kYes) return false;
  return is_call ? OpenCall(match, scan_) : EndThought(scan_ + match.size);
}

bool ReplyParser::EndThought(size_t at) {
  may_think_ = false;
  return EnterAfterGap(State::kStart, at, rules_->GapAfterThought());
}

bool ReplyParser::InGap() {
  for (; !gap_.empty() && scan_ < buffer_.size() && buffer_[scan_] == gap_[0]; ++scan_) {
    gap_.remove_prefix(1);
  }
  if (!gap_.empty() && scan_ == buffer_.size() && !ended_) return false;
  Enter(resumed_, scan_);
  if (state_ == State::kAnswer) BeginAnswer();
  return true;
}

bool ReplyParser::AtAnswer() {
  if (rules_->tools.empty()) return Enter(State::kText, taken_);
  if (!FindSolid() && !ended_) return false;
  const Match match = MatchCall(coded().starts, scan_);
  if (match.kind == Match::kMaybe && !ended_) return false;
  return match.kind == Match::kYes ? OpenCall(match, scan_) : Enter(State::kText, taken_);
}

bool ReplyParser::InText() {
  static const Patterns none;
  const bool calls = !rules_->tools.empty() && (!rules_->formatted || called());
  std::span<const std::string> ends;
  if (rules_->syntax != nullptr) {
    const FrameSyntax& frame = coded().frame;
    ends = thought_is_open_ && !frame.wraps_text() ? std::span(&frame.thought_end, 1)
                                                   : std::span(frame.text_ends);
  }
  if (!calls && ends.empty()) {
    out_.text += From(taken_);
    return !Enter(State::kText, buffer_.size());
  }
  bool is_call = false;
  const Match match = Seek(calls ? coded().starts_in_text : none, ends, out_.text, is_call);
  if (is_call && match.kind == Match::kYes) return OpenCall(match, scan_);
  const bool keeps_space = match.kind == Match::kYes ? rules_->formatted : ended_ && !called();
  if (keeps_space) out_.text += From(taken_).substr(0, scan_ - taken_);
  if (match.kind != Match::kYes) return false;
  thought_is_open_ = false;
  return EnterAfterGap(State::kStart, scan_ + match.size, kUsualGap);
}

Match ReplyParser::Seek(const Patterns& call_starts, std::span<const std::string> ends,
                        std::string& out, bool& is_call) {
  Match match;
  size_t solid = taken_;
  for (; FindSolid(); solid = ++scan_) {
    if (!StartsChar(buffer_[scan_])) continue;
    match = MatchCall(call_starts, scan_);
    is_call = match.kind == Match::kYes || (match.kind == Match::kMaybe && !ended_);
    if (!is_call) match = MatchFirst(ends, From(scan_), context());
    if (EndsInMarker(match, scan_)) match = {Match::kYes, buffer_.size() - scan_};
    if (match.kind == Match::kYes || (match.kind == Match::kMaybe && !ended_)) break;
    match = {};
  }
  out += From(taken_).substr(0, solid - taken_);
  taken_ = solid;
  return match;
}

bool ReplyParser::EndsInMarker(const Match& match, size_t at) const {
  if (!ended_ || match.kind != Match::kMaybe) return false;
  const std::string_view rest = From(at);
  return HasSlot(rest, kCodeStart) || std::ranges::any_of(Atoms(rest), IsTag);
}

Match ReplyParser::MatchCall(const Patterns& starts, size_t at) const {
  constexpr size_t kMaxGapBytes = 128;
  Match first;
  for (size_t i = 0; i < starts.size() && !rules_->tools.empty(); ++i) {
    Match match = MatchPattern(starts[i], From(at), context());
    if (match.kind == Match::kYes && coded().calls.arguments == CallSyntax::Arguments::kObject) {
      const std::string_view rest = From(at + match.size);
      const size_t brace = SkipSpace(rest.substr(0, kMaxGapBytes));
      match.size += brace;
      match.kind = brace == rest.size() ? Match::kMaybe
                   : rest[brace] == '{' ? Match::kYes
                                        : Match::kNo;
    }
    // Prose can look like the start of a call in Python, but not for long.
    if (match.kind == Match::kYes && !coded().python_arguments.empty()) {
      const std::string_view rest = From(at + match.size);
      const size_t first_word = SkipSpace(rest.substr(0, kMaxGapBytes));
      match.kind = MatchFirst(coded().python_arguments, rest.substr(first_word), context()).kind;
    }
    if (match.kind == Match::kYes || (match.kind == Match::kMaybe && !ended_)) return match;
    if (first.kind == Match::kNo) first = match;
  }
  return first;
}

bool ReplyParser::OpenCall(const Match& start, size_t at) {
  const CallSyntax& calls = coded().calls;
  resumed_ = thinking() ? State::kThinking : State::kText;
  if (calls.envelope) {
    // Nothing is taken until it is known to be a call.
    marked_ = called() || !CallSyntax::IsBare(From(at).substr(0, start.size));
    reader_.emplace<EnvelopeReader>(*calls.envelope, rules_->codes);
    scan_ = at + start.size + 1;
    state_ = State::kEnvelope;
    return true;
  }
  std::string name(start.name);
  if (calls.arguments == CallSyntax::Arguments::kObject) {
    reader_.emplace<LiteralReader>(rules_->codes, calls.notation.quote);
  } else {
    reader_.emplace<MemberReader>(*rules_, rules_->tools.at(name));
  }
  Enter(State::kArguments, at + start.size);
  BeginCall(std::move(name));
  return true;
}

bool ReplyParser::InEnvelope() {
  EnvelopeReader& reader = std::get<EnvelopeReader>(reader_);
  const auto seen = [&] { return std::pair(reader.name().has_value(), reader.has_arguments()); };
  const auto before = seen();
  Unread unread = {From(scan_), ended_};
  const Progress progress = reader.Read(unread);
  scan_ = buffer_.size() - unread.text.size();
  const bool waits = progress == Progress::kWaits && seen() == before;
  if (!within_call_) {
    const std::optional<std::string>& name = reader.name();
    const bool known = name && rules_->tools.contains(*name);
    // With no marker, {"name": ...} alone is just JSON.
    if (known && (reader.has_arguments() || (progress == Progress::kEnded && marked_))) {
      Enter(State::kEnvelope, scan_);
      BeginCall(*name);
      if (!reader.has_arguments()) AddArguments("{}");
    } else if (progress != Progress::kWaits || (name && !known) || (waits && ended_)) {
      (resumed_ == State::kThinking ? out_.reasoning : out_.text) +=
          From(taken_).substr(0, scan_ - taken_);
      return Enter(resumed_, scan_);
    } else {
      return !waits;
    }
  }
  taken_ = scan_;
  AddArguments(reader.TakeArguments());
  return progress == Progress::kWaits ? !waits : EndCall();
}

bool ReplyParser::InArguments() {
  Unread unread = {From(taken_), ended_};
  std::string json;
  auto* members = std::get_if<MemberReader>(&reader_);
  const Progress progress = members != nullptr
                                ? members->Read(unread, cut_, json)
                                : std::get<LiteralReader>(reader_).Read(unread, json);
  taken_ = scan_ = buffer_.size() - unread.text.size();
  AddArguments(std::move(json));
  return progress != Progress::kWaits && EndCall();
}

void ReplyParser::BeginCall(std::string name) {
  const uint64_t hash = StableHash(rules_->id_seed, Cat(choice_, ",", calls_));
  out_.calls.push_back({{CallId(rules_->syntax->traits, hash), std::move(name)}, calls_++});
  within_call_ = true;
  thought_is_open_ = thought_is_open_ || resumed_ == State::kThinking;
  may_think_ = false;
  BeginAnswer();
}

void ReplyParser::AddArguments(std::string json) {
  if (!json.empty()) out_.AddCall({{.arguments = std::move(json)}, calls_ - 1});
}

bool ReplyParser::EndCall() {
  within_call_ = false;
  reader_ = std::monostate();
  return Enter(rules_->one_call ? State::kDone : State::kAfterCall, taken_);
}

bool ReplyParser::AfterCall() {
  if (!FindSolid()) return false;
  const Match match = MatchFirst(coded().closes, From(scan_), context());
  if (match.kind == Match::kMaybe) return false;
  if (match.kind == Match::kNo) return Enter(State::kBetweenCalls, taken_);
  return Enter(match.which == 0 ? State::kBetweenCalls : State::kAfterCall, scan_ + match.size);
}

bool ReplyParser::BetweenCalls() {
  if (!FindSolid()) return false;
  const Match next = MatchCall(coded().calls.nexts, scan_);
  if (next.kind == Match::kYes) return OpenCall(next, scan_);
  const Match end = MatchFirst(coded().calls.ends, From(scan_), context());
  if (end.kind == Match::kMaybe || (next.kind == Match::kMaybe && !ended_)) return false;
  if (next.kind == Match::kMaybe && end.size == 0) return false;
  const bool taken = end.kind == Match::kYes && end.size > 0;
  return Enter(coded().frame.wraps_text() ? State::kStart : State::kText,
               taken ? scan_ + end.size : taken_);
}

void ReplyParser::BeginAnswer() {
  if (std::exchange(answering_, true)) return;
  std::string rest = stops_.Push(From(taken_), may_stop_);
  if (ended_) rest += stops_.Finish();
  buffer_ = std::move(rest);
  taken_ = scan_ = 0;
}

bool ReplyParser::Enter(State state, size_t at) {
  state_ = state;
  taken_ = scan_ = at;
  return true;
}

bool ReplyParser::EnterAfterGap(State state, size_t at, std::string_view gap) {
  resumed_ = state;
  gap_ = gap;
  return Enter(State::kGap, at);
}

bool ReplyParser::FindSolid() {
  scan_ = SkipSpace(buffer_, scan_);
  return scan_ < buffer_.size();
}

}  // namespace sardine::tools
