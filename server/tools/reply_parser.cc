#include "server/tools/reply_parser.h"

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "server/tools/call_id.h"

namespace sardine::tools {

void ReplyParts::Append(ReplyParts later) {
  text += later.text;
  reasoning += later.reasoning;
  for (CallDelta& call : later.calls) AddCall(std::move(call));
}

void ReplyParts::AddCall(CallDelta later) {
  if (calls.empty() || calls.back().index != later.index) {
    calls.push_back(std::move(later));
  } else {
    calls.back().arguments += later.arguments;
  }
}

bool ReplyRules::IsMarker(std::string_view text) const {
  if (thinking != Thinking::kNever && (text == kThinkingStart || text == kThinkingEnd)) return true;
  if (tools.empty()) return false;
  return text == CallMarker(format) || (format == CallFormat::kHermes && text == kHermesCallEnd);
}

ReplyParser::ReplyParser(std::shared_ptr<const ReplyRules> rules, int32_t choice)
    : rules_(std::move(rules)), choice_(choice), state_(State::kBeforeAnswer) {
  if (rules_->thinking == Thinking::kMaybe) state_ = State::kBeforeThinking;
  if (rules_->thinking == Thinking::kBegun) state_ = State::kThinking;
}

ReplyParts ReplyParser::Push(std::string_view text) {
  for (const char c : text) Read(c);
  PassArguments();
  return std::exchange(out_, {});
}

ReplyParts ReplyParser::Finish() {
  const bool only_space = matched_ == 0 && (state_ == State::kText || state_ == State::kThinking);
  const bool punctuation = state_ == State::kBeforeCall || state_ == State::kAfterCall;
  if (state_ == State::kThinking) {
    if (!only_space) out_.reasoning += held_;
  } else if (state_ != State::kAfterThinking && !rules_->calls_only &&
             !(called() && (only_space || punctuation))) {
    out_.text += held_;
  }
  return std::exchange(out_, {});
}

void ReplyParser::Read(char c) {
  switch (state_) {
    case State::kBeforeThinking:
      if (const Match match = Expect(c, kThinkingStart); match != Match::kMaybe) {
        match == Match::kYes ? Enter(State::kThinking) : ReadAgainIn(State::kBeforeAnswer);
      }
      return;
    case State::kThinking:
      has_thought_ = has_thought_ || !absl::ascii_isspace(c);
      if (has_thought_ && Seek(c, kThinkingEnd, out_.reasoning)) Enter(State::kAfterThinking);
      return;
    case State::kAfterThinking: {
      const bool in_gap = c == kThinkingGap[matched_];
      if (!in_gap || ++matched_ == kThinkingGap.size()) Enter(State::kBeforeAnswer);
      if (!in_gap) Read(c);
      return;
    }
    case State::kBeforeAnswer:
      return ReadBeforeAnswer(c);
    case State::kPlain:
      out_.text += c;
      return;
    case State::kText:
      if (Seek(c, CallMarker(rules_->format), out_.text)) {
        state_ = State::kBeforeCall;
        marked_ = true;
      }
      return;
    case State::kBeforeCall:
      return ReadBeforeCall(c);
    case State::kCall:
      return ReadCall(c);
    case State::kAfterCall:
      if (const Match match = Expect(c, kHermesCallEnd); match != Match::kMaybe) {
        match == Match::kYes ? Enter(State::kText) : ReadAgainIn(State::kText);
      }
      return;
    case State::kDone:
      return;
  }
}

void ReplyParser::ReadBeforeAnswer(char c) {
  if (rules_->tools.empty()) {
    Enter(State::kPlain);
    return Read(c);
  }
  if (rules_->format == CallFormat::kLlama && matched_ == 0 && c == '{') return ReadBeforeCall(c);
  const Match match = Expect(c, CallMarker(rules_->format));
  if (match == Match::kNo) return ReadAgainIn(rules_->calls_or_text ? State::kPlain : State::kText);
  if (match == Match::kYes) {
    state_ = State::kBeforeCall;
    marked_ = true;
  }
}

void ReplyParser::ReadBeforeCall(char c) {
  const CallFormat format = rules_->format;
  if (format == CallFormat::kMistral && called() && c == ']') return Enter(State::kText);
  const bool separates = (format == CallFormat::kMistral && (c == ',' || c == '[')) ||
                         (format == CallFormat::kLlama && (c == ',' || c == ';'));
  if (c != '{' && !separates && !absl::ascii_isspace(c)) {
    Abandon();
    return Read(c);
  }
  held_ += c;
  if (c != '{') return;
  state_ = State::kCall;
  scanner_ = {};
}

void ReplyParser::ReadCall(char c) {
  const CallScanner::Step step = scanner_.Push(c);
  const bool broken = step == CallScanner::Step::kBroken;
  const bool ended = step == CallScanner::Step::kEnded;
  if (!begun_) {
    if (!broken) held_ += c;
    const std::optional<std::string>& name = scanner_.name();
    const bool known = name && rules_->tools.contains(*name);
    // With no marker, {"name": ...} alone is just JSON.
    if (known && (scanner_.has_arguments() || (ended && marked_))) {
      BeginCall();
    } else if (broken || ended || (name && !known)) {
      Abandon();
      if (broken) Read(c);
      return;
    }
  }
  if (!broken && !ended) return;
  PassArguments();
  begun_ = false;
  if (rules_->one_call) return Enter(State::kDone);
  Enter(rules_->format == CallFormat::kHermes ? State::kAfterCall : State::kBeforeCall);
  if (broken) Read(c);
}

void ReplyParser::BeginCall() {
  const uint64_t hash = StableHash(rules_->id_seed, Cat(choice_, ",", calls_));
  out_.calls.push_back({{CallId(rules_->format, hash), scanner_.name().value_or(""),
                         scanner_.has_arguments() ? "" : "{}"},
                        calls_++});
  begun_ = true;
  held_.clear();
}

void ReplyParser::PassArguments() {
  if (!begun_) return;
  std::string more = scanner_.TakeArguments();
  if (!more.empty()) out_.AddCall({{.arguments = std::move(more)}, calls_ - 1});
}

void ReplyParser::Abandon() {
  out_.text += held_;
  Enter(rules_->calls_or_text && !called() ? State::kPlain : State::kText);
}

ReplyParser::Match ReplyParser::Expect(char c, std::string_view marker) {
  held_ += c;
  if (matched_ == 0 && absl::ascii_isspace(c)) return Match::kMaybe;
  if (c != marker[matched_]) return Match::kNo;
  return ++matched_ == marker.size() ? Match::kYes : Match::kMaybe;
}

bool ReplyParser::Seek(char c, std::string_view marker, std::string& out) {
  if (matched_ > 0 && c != marker[matched_]) {
    out += held_;
    Enter(state_);
  }
  const Match match = Expect(c, marker);
  if (match == Match::kNo) {
    out += held_;
    Enter(state_);
  }
  return match == Match::kYes;
}

void ReplyParser::Enter(State state) {
  state_ = state;
  held_.clear();
  matched_ = 0;
}

void ReplyParser::ReadAgainIn(State state) {
  const std::string again = held_;
  Enter(state);
  for (const char c : again) Read(c);
}

}  // namespace sardine::tools
