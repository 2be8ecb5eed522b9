#include "server/tools/learn_calls.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/learn_arguments.h"
#include "server/tools/pattern.h"

namespace sardine::tools {
namespace {

void AddNew(std::string_view pattern, Patterns& patterns) {
  const auto alike = [&](const std::string& other) { return Atoms(other) == Atoms(pattern); };
  if (std::ranges::none_of(patterns, alike)) patterns.emplace_back(pattern);
}

// The name of the JSON member whose value would come next, after `text`.
std::string LastKey(std::string_view text) {
  const std::string_view quoted = WithoutEnd(text, "\":").value_or("");
  const size_t quote = quoted.rfind('"');
  return quote == std::string_view::npos ? "" : std::string(quoted.substr(quote + 1));
}

// If the arguments are a member of a JSON object that has the name too.
std::optional<CallSyntax::Envelope> EnvelopeOf(std::string_view before, std::string_view after) {
  const size_t open = before.rfind('{');
  const size_t close = after.find('}');
  if (open == std::string_view::npos || close == std::string_view::npos ||
      HasSlot(before.substr(0, open), kNameSlot)) {
    return std::nullopt;
  }
  const std::string_view head = before.substr(open);
  const std::string_view tail = after.substr(0, close + 1);
  const std::string name = Cat("\"", std::string(1, kNameSlot), "\"");
  CallSyntax::Envelope envelope = {std::string(head), std::string(tail),
                                   LastKey(Before(Cat(head, tail), name)), LastKey(head)};
  if (envelope.name_key.empty() || envelope.arguments_key.empty()) return std::nullopt;
  return envelope;
}

class CallLearner {
 public:
  CallLearner(const Prober& prober, const ReplyFrame& frame) : prober_(prober), frame_(frame) {}

  std::optional<CallSyntax> Learn() && {
    const auto reply_to = [&](std::string_view arguments) {
      return Reply({.arguments = {std::string(arguments)}});
    };
    arguments_ = LearnArguments(reply_to, calls_).value_or("");
    const Patterns one = Pieces("", 1);
    if (one.empty()) return std::nullopt;
    if (const Patterns three = Pieces("", 3); !three.empty()) {
      FindIndex(three[1], three[2]);
      calls_.nexts = {Indexed(three[1])};
    }
    // A model that has no text to write does not open an empty one.
    if (const Patterns none = Pieces(std::nullopt, 1);
        !none.empty() && none[0].size() < one[0].size()) {
      calls_.starts = {Indexed(none[0])};
    }
    AddNew(Indexed(one[0]), calls_.starts);
    if (const Patterns text = Pieces(kProbeText, 1); !text.empty() && Shows(text[0], kProbeText)) {
      calls_.starts_after_text = {Indexed(After(text[0], kProbeText))};
    }
    calls_.ends = {std::string(frame_.Written(one[1]))};
    if (const std::string_view all = frame_.UpToEos(one[1]); all.size() <= kMaxEndBytes) {
      AddNew(all, calls_.ends);
    }
    if (!TakeOutEnvelope()) return std::nullopt;
    TakeOutClose();
    std::erase_if(calls_.starts_after_text, CallSyntax::IsBare);
    return std::move(calls_);
  }

 private:
  static constexpr size_t kMaxEndBytes = 256;

  std::string Reply(const ProbeTurn& turn) const {
    const std::string tail = prober_.Tail(Prober::Answered(turn));
    return Replaced(frame_.Answer(tail),
                    {{kProbeTool, std::string(1, kNameSlot)}, {kProbeId, std::string(1, kIdSlot)}});
  }

  // What is around the arguments of so many calls. Empty unless the template writes them all.
  Patterns Pieces(std::optional<std::string> text, size_t calls) const {
    if (arguments_.empty()) return {};
    const std::string reply =
        Reply({.text = std::move(text), .arguments = Patterns(calls, kSampleArguments)});
    const Patterns pieces = absl::StrSplit(reply, arguments_);
    return pieces.size() == calls + 1 ? pieces : Patterns();
  }

  // What leads up to the second call and to the third differ only in the call's number.
  void FindIndex(std::string_view second, std::string_view third) {
    const auto differs = std::ranges::mismatch(second, third).in1;
    if (differs != second.end() && second.size() == third.size()) {
      index_from_end_ = second.end() - differs;
    }
  }

  std::string Indexed(std::string_view piece) const {
    std::string pattern(piece);
    if (index_from_end_ > 0 && index_from_end_ <= pattern.size()) {
      char& digit = pattern[pattern.size() - index_from_end_];
      if (absl::ascii_isdigit(digit)) digit = kIndexSlot;
    }
    return pattern;
  }

  // False if the name is neither in an envelope nor before the arguments.
  bool TakeOutEnvelope() {
    if (calls_.arguments == CallSyntax::Arguments::kObject) {
      calls_.envelope = EnvelopeOf(calls_.starts[0], calls_.ends.back());
    }
    const std::string head = calls_.envelope ? calls_.envelope->head : "";
    for (Patterns* list : {&calls_.starts, &calls_.starts_after_text, &calls_.nexts}) {
      std::erase_if(*list, [&](const std::string& pattern) {
        return head.empty() ? !HasSlot(pattern, kNameSlot) : !WithoutEnd(pattern, head);
      });
      if (head.empty()) continue;
      for (std::string& pattern : *list) pattern.resize(pattern.rfind('{'));
    }
    if (!calls_.envelope) return !calls_.starts.empty();
    CallSyntax::Envelope& envelope = *calls_.envelope;
    TakeOutAfterArguments(envelope.tail);
    // A template that sorts the keys has the name last. A constraint needs it first.
    if (!HasSlot(head, kNameSlot)) {
      envelope.head = Cat("{\"", envelope.name_key, "\": \"", std::string(1, kNameSlot), "\", \"",
                          envelope.arguments_key, "\": ");
      envelope.tail = "}";
    }
    return !calls_.starts.empty();
  }

  void TakeOutClose() {
    const std::string& end = calls_.ends[0];
    calls_.close = calls_.nexts.empty() ? end : std::string(CommonStart(end, calls_.nexts[0]));
    TakeOutAfterArguments(calls_.close);
  }

  void TakeOutAfterArguments(std::string_view start) {
    for (Patterns* list : {&calls_.nexts, &calls_.ends}) {
      for (std::string& pattern : *list) pattern.erase(0, CommonStart(pattern, start).size());
    }
  }

  const Prober& prober_;
  const ReplyFrame& frame_;
  std::string arguments_;      // kSampleArguments, as the template writes them.
  size_t index_from_end_ = 0;  // Where a call's number is, in what leads up to its arguments.
  CallSyntax calls_;
};

}  // namespace

std::optional<CallSyntax> LearnCalls(const Prober& prober, const ReplyFrame& frame) {
  return CallLearner(prober, frame).Learn();
}

}  // namespace sardine::tools
