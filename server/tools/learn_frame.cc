#include "server/tools/learn_frame.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "server/tools/atoms.h"

namespace sardine::tools {
namespace {

constexpr char kNextQuestion[] = "And then?";
// The usual switches.
constexpr char kThinkingOn[] = R"({"enable_thinking": true, "thinking": true})";
constexpr char kThinkingOff[] = R"({"enable_thinking": false, "thinking": false})";

struct TagPair {
  std::string open;
  std::string close;
};

// A pair such as <think> and </think>, or [THINK] and [/THINK], for a template that only mentions
// it. One of the two is enough if it is the usual pair.
TagPair FindThinkingTags(std::string_view text) {
  if (Shows(text, "<think>") || Shows(text, "</think>")) return {"<think>", "</think>"};
  const TagPair unlike[] = {{"<|inner_prefix|>", "<|inner_suffix|>"}, {"◁think▷", "◁/think▷"}};
  for (const TagPair& pair : unlike) {
    if (Shows(text, pair.open) && Shows(text, pair.close)) return pair;
  }
  std::map<std::string, TagPair> pairs;  // By what is left of their names.
  for (const std::string_view atom : Atoms(text)) {
    const std::string tag = absl::AsciiStrToLower(std::string(atom));
    const bool thinks = Shows(tag, "think") || Shows(tag, "thought") || Shows(tag, "reason");
    if (!IsTag(atom) || !thinks || tag.find_first_of(" '\"") != std::string::npos) continue;
    TagPair& pair = pairs[Replaced(tag, {{"/", ""}, {"begin", ""}, {"start", ""}, {"end", ""}})];
    (Shows(tag, "/") || Shows(tag, "end") ? pair.close : pair.open) = atom;
    if (!pair.open.empty() && !pair.close.empty()) return pair;
  }
  return {};
}

// The tail of a chat's prompt, from the end of the question's turn on.
class Tails {
 public:
  explicit Tails(const Prober& prober)
      : prober_(prober), with_tools_(Shows(prober.Render(Prober::Question()), kProbeTool)) {
    const std::string usual = Of(Prober::Question());
    if (!IsBlank(usual)) start_ = Atoms(usual).front();
  }

  std::string Of(chat::Chat chat) const {
    if (!with_tools_) chat.tools.clear();
    const std::string tail = prober_.Tail(chat);
    // A switch may add words to the question, as /nothink.
    const size_t start = tail.find(start_);
    return start < tail.find("probe_") ? tail.substr(start) : tail;
  }

 private:
  const Prober& prober_;
  const bool with_tools_;  // A template that lists none may refuse them.
  std::string start_;
};

std::string_view ThroughFirstTag(std::string_view text) {
  const std::vector<std::string_view> atoms = Atoms(text);
  const auto tag = std::ranges::find_if(atoms, IsTag);
  return text.substr(0, tag == atoms.end() ? 0 : tag->end() - text.begin());
}

}  // namespace

ReplyFrame::ReplyFrame(const Prober& prober, std::vector<std::string> eos) : eos_(std::move(eos)) {
  const Tails tails(prober);
  for (const char* arguments : {"{}", kThinkingOn, kThinkingOff}) {
    prompts_.push_back(tails.Of(Prober::Question(arguments)));
  }
  // Many templates write the last turn in another way than those before it.
  chat::Chat earlier = Prober::Answered({kProbeText});
  earlier.messages.push_back({"user", kNextQuestion});
  for (const chat::Chat& chat :
       {Prober::Answered({kProbeText}), Prober::Answered({kProbeText}, kThinkingOff), earlier}) {
    if (std::string tail = tails.Of(chat); Shows(tail, kProbeText)) {
      texts_.push_back(std::move(tail));
    }
  }
  std::string thinking;
  std::string calling;
  for (const char* arguments : {kThinkingOn, "{}"}) {
    const std::string text = tails.Of(Prober::Answered({kProbeText, true}, arguments));
    if (Shows(After(text, kProbeThought), kProbeText)) thinking = text;
    const std::string call = tails.Of(Prober::Answered({"", true, {"{}"}}, arguments));
    if (Shows(After(call, kProbeThought), kProbeTool)) calling = call;
  }

  const TagPair tags = FindThinkingTags(Cat(prober.source(), prompts_[0], prompts_[1], thinking));
  prompts_.push_back(thinking.empty() ? calling : thinking);
  FindHeader(tags.open);
  prompts_.pop_back();
  chat::Chat unprompted = Prober::Question();
  unprompted.add_generation_prompt = false;
  LearnThinking(thinking, calling, !IsBlank(header_) && tails.Of(unprompted) != prompts_[0]);
  if (!syntax_.thinks() && !tags.open.empty()) {
    syntax_.thought_start = tags.open;
    syntax_.thought_end = tags.close + "\n\n";
  }
  LearnText();
}

// It is what all the tails start with. If a turn starts in another way than the prompt for a reply
// ends, then the model has not seen that start, and does not write it.
void ReplyFrame::FindHeader(std::string_view opening_tag) {
  if (texts_.empty()) return;
  std::string_view turns = Before(texts_[0], kProbeText);
  for (const std::string& text : texts_) turns = CommonStart(turns, text);
  if (!prompts_.back().empty()) turns = CommonStart(turns, prompts_.back());
  if (!opening_tag.empty() && Shows(turns, opening_tag)) turns = Before(turns, opening_tag);
  std::string_view header = turns;
  for (const std::string& prompt : prompts_) {
    if (!prompt.empty()) header = CommonStart(header, prompt);
  }
  const bool prompts_differ = std::ranges::none_of(prompts_, [&](const std::string& prompt) {
    return !IsBlank(prompt) && WithoutStart(header, prompt).has_value();
  });
  header_ = prompts_differ ? turns : header;
}

void ReplyFrame::LearnThinking(const std::string& thinking, const std::string& calling,
                               bool prompts_reply) {
  const std::string& sample = thinking.empty() ? calling : thinking;
  const std::optional<std::string_view> reply = WithoutStart(sample, header_);
  if (sample.empty() || !reply) return;
  const std::string_view rest = After(*reply, kProbeThought);
  const std::string_view end = thinking.empty() ? ThroughFirstTag(rest) : Before(rest, kProbeText);
  const std::string_view start = Before(*reply, kProbeThought);
  // With no marker of its own, thinking must come just where the prompt for a reply ends.
  if (IsBlank(end) || (IsBlank(start) && !prompts_reply)) return;
  syntax_.thought_start = IsBlank(start) ? "" : start;
  syntax_.thought_end = end;
}

void ReplyFrame::LearnText() {
  for (const std::string& text : texts_) {
    const std::string_view start = Before(Answer(text), kProbeText);
    if (IsBlank(start) || syntax_.wraps_text()) continue;
    syntax_.text_starts.emplace_back(start);
    const std::optional<std::string_view> end = WithoutEnd(syntax_.thought_end, start);
    if (end && !IsBlank(*end)) syntax_.thought_end = std::string(*end);
  }
  const bool opens_itself = syntax_.thinks() && syntax_.thought_start.empty();
  if (!syntax_.wraps_text() && !opens_itself) return;
  if (const std::string_view end = AfterText(); !end.empty()) syntax_.text_ends.emplace_back(end);
  // Another message may follow.
  if (syntax_.wraps_text() && syntax_.thinks()) {
    if (syntax_.text_ends.empty()) syntax_.text_ends.emplace_back();
    syntax_.text_ends.push_back(syntax_.thought_end);
  }
}

std::string_view ReplyFrame::AfterText() const {
  for (const std::string& text : texts_) {
    const std::string_view end = UpToEos(After(text, kProbeText));
    if (!Shows(end, kNextQuestion) && !IsBlank(end) && IsTag(Atoms(end).front())) return end;
  }
  return "";
}

std::string_view ReplyFrame::Answer(std::string_view tail) const {
  std::string_view answer = tail.substr(CommonStart(tail, header_).size());
  // The whitespace that the prompt ends with is not the model's to write.
  const std::string_view prompt = prompts_[0];
  const std::string_view given = LeadingSpace(prompt.substr(CommonStart(prompt, header_).size()));
  if (answer.starts_with(given)) answer.remove_prefix(given.size());
  if (!syntax_.thinks()) return answer;
  answer = WithoutStart(answer, syntax_.thought_start).value_or(answer);
  if (const std::optional<std::string_view> rest = WithoutStart(answer, syntax_.thought_end)) {
    answer = *rest;
    const std::string_view gap = TrailingSpace(syntax_.thought_end);
    if (answer.starts_with(gap)) answer.remove_prefix(gap.size());
  }
  return answer;
}

std::string_view ReplyFrame::UpToEos(std::string_view rest) const {
  for (const std::string& eos : eos_) rest = rest.substr(0, rest.find(eos));
  return rest;
}

std::string_view ReplyFrame::Written(std::string_view rest) const {
  // Beyond that, it is the end of some later turn.
  constexpr size_t kMaxEndBytes = 256;
  const std::string_view before_eos = UpToEos(rest);
  if (before_eos.size() < std::min(rest.size(), kMaxEndBytes) || texts_.empty()) return before_eos;
  return rest.substr(0, rest.size() - CommonEnd(rest, After(texts_[0], kProbeText)).size());
}

}  // namespace sardine::tools
