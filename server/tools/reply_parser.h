// Splits a reply into thinking, text and calls as it arrives. See docs/tools.md.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/tools/call_scanner.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// A call, or more of its arguments. Only its first piece has the id and the name.
struct CallDelta : chat::ToolCall {
  int32_t index = 0;
};

struct ReplyParts {
  std::string text;
  std::string reasoning;
  std::vector<CallDelta> calls;  // By rising index.

  void Append(ReplyParts later);
  void AddCall(CallDelta later);
};

struct ReplyRules {
  // Whether the parser looks for this text, so that a special token with it must not be skipped.
  bool IsMarker(std::string_view text) const;

  Thinking thinking = Thinking::kNever;
  CallFormat format = CallFormat::kHermes;
  std::set<std::string> tools;  // A call of any other name is text.
  bool calls_or_text = false;   // Whether an answer that starts as text is text throughout.
  bool calls_only = false;      // Whether what is no call can only be the start of one.
  bool one_call = false;        // Whether the reply ends with its first call.
  uint64_t id_seed = 0;
};

// One for each choice. It reads a byte at a time, so the parts never depend on how the reply was
// cut. Given valid UTF-8, it gives valid UTF-8.
class ReplyParser {
 public:
  ReplyParser(std::shared_ptr<const ReplyRules> rules, int32_t choice);

  // The parts that are now certain.
  ReplyParts Push(std::string_view text);
  // What was held back. Call it once, last.
  ReplyParts Finish();

  bool called() const { return calls_ > 0; }
  bool within_call() const { return begun_; }
  // Whether the reply has had the one call that it may have. What follows is dropped.
  bool done() const { return state_ == State::kDone; }

 private:
  enum class State {
    kBeforeThinking,
    kThinking,
    kAfterThinking,
    kBeforeAnswer,
    kPlain,  // Text in which no call can come.
    kText,
    kBeforeCall,
    kCall,
    kAfterCall,
    kDone
  };
  enum class Match { kMaybe, kYes, kNo };

  void Read(char c);
  void ReadBeforeAnswer(char c);
  void ReadBeforeCall(char c);
  void ReadCall(char c);
  void BeginCall();
  void PassArguments();
  // What was held as the start of a call is text after all.
  void Abandon();

  // Holds `c`, and says whether what is held is whitespace and then the marker.
  Match Expect(char c, std::string_view marker);
  // Whether `c` completes the marker, which stays held with the whitespace before it. What cannot
  // be part of the two goes to `out`.
  bool Seek(char c, std::string_view marker, std::string& out);
  // These two let go of what is held.
  void Enter(State state);
  void ReadAgainIn(State state);

  std::shared_ptr<const ReplyRules> rules_;
  int32_t choice_;
  State state_;
  std::string held_;
  size_t matched_ = 0;  // The bytes of a marker that end `held_`.
  bool has_thought_ = false;
  CallScanner scanner_;
  bool marked_ = false;  // Whether a marker has come.
  bool begun_ = false;   // Whether the scanner's call has been given out.
  int32_t calls_ = 0;
  ReplyParts out_;
};

}  // namespace sardine::tools
