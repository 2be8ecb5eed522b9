// Splits a reply into thinking, text and calls as it arrives. See docs/tools.md.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "server/tools/envelope_reader.h"
#include "server/tools/member_reader.h"
#include "server/tools/reply_parts.h"
#include "server/tools/reply_rules.h"

namespace sardine::tools {

// One for each choice. It decides nothing until more text could not change it, so the parts never
// depend on how the reply was cut. Given whole characters and codes, it gives valid UTF-8.
class ReplyParser {
 public:
  ReplyParser(std::shared_ptr<const ReplyRules> rules, int32_t choice);

  // The parts that are now certain. Without `may_stop`, a stop string that this completes is text.
  ReplyParts Push(std::string_view coded, bool may_stop = true);
  // What was held back. Call it once, last. A reply that is `cut` short leaves its call open.
  ReplyParts Finish(bool cut = false);

  bool before_thinking() const { return !answering_ && !thinking(); }
  bool thinking() const { return state_ == State::kBeforeThought || state_ == State::kThinking; }
  bool called() const { return calls_ > 0; }
  bool within_call() const { return within_call_; }
  // Whether the reply has had the one call that it may have. What follows is dropped.
  bool done() const { return state_ == State::kDone; }
  // The stop string that has matched, or empty. It and all that follows are dropped.
  std::string stop() const { return rules_->codes.Spelled(stops_.matched(), /*all=*/true); }

 private:
  enum class State {
    kStart,  // Of a message.
    kBeforeThought,
    kThinking,
    kGap,  // The whitespace that is part of a marker.
    kAnswer,
    kText,
    kEnvelope,
    kArguments,
    kAfterCall,
    kBetweenCalls,
    kDone
  };

  void Run();
  // Each takes a step, and says whether there may be another.
  bool Step();
  bool AtStart();
  bool InThinking();
  bool InGap();
  bool AtAnswer();
  bool InText();
  bool InEnvelope();
  bool InArguments();
  bool AfterCall();
  bool BetweenCalls();

  // The first that matches at `at` of those that start a call, with what must follow it.
  Match MatchCall(const Patterns& starts, size_t at) const;
  // Moves `scan_` to the next place where a call or one of `ends` may start. What is before that
  // goes to `out`, but for the whitespace that it ends with.
  Match Seek(const Patterns& call_starts, std::span<const std::string> ends, std::string& out,
             bool& is_call);
  // Whether the reply ends at `at` with the start of a marker that is more than punctuation.
  bool EndsInMarker(const Match& match, size_t at) const;
  bool EndThought(size_t at);
  bool OpenCall(const Match& start, size_t at);
  void BeginCall(std::string name);
  void AddArguments(std::string json);
  bool EndCall();

  // Stop strings count from here on.
  void BeginAnswer();
  // Takes all before `at`.
  bool Enter(State state, size_t at);
  bool EnterAfterGap(State state, size_t at, std::string_view gap);
  // Moves `scan_` past whitespace. False if there is nothing else yet.
  bool FindSolid();
  std::string_view From(size_t at) const { return std::string_view(buffer_).substr(at); }
  MatchContext context() const { return {&rules_->tools, "", ended_}; }
  const CodedSyntax& coded() const { return rules_->syntax->coded; }

  std::shared_ptr<const ReplyRules> rules_;
  int32_t choice_;
  State state_ = State::kText;
  State resumed_ = State::kText;  // After a gap, or after an envelope that is no call.
  std::string_view gap_;

  text::StopCutter stops_;
  bool answering_ = false;
  bool may_stop_ = true;
  std::string buffer_;
  size_t taken_ = 0;  // The bytes before this are done with,
  size_t scan_ = 0;   // and those before this have been looked at.
  bool ended_ = false;
  bool cut_ = false;

  bool may_think_ = false;
  bool thought_is_open_ = false;  // Whether a call came before its end.
  std::variant<std::monostate, EnvelopeReader, LiteralReader, MemberReader> reader_;
  bool marked_ = false;  // Whether more than a brace says that the envelope is a call.
  bool within_call_ = false;
  int32_t calls_ = 0;
  ReplyParts out_;
};

}  // namespace sardine::tools
