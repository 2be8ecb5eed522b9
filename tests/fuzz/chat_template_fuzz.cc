// The input is a template, and then perhaps its arguments as JSON.
//
// The prompt must be UTF-8, and a request's text must never pass for the template's.
#include <string>

#include "base/utf8.h"
#include "engine/text/chat/prompt.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

// What is left of the limits. Reaching the real ones takes too long under the sanitizers, and with
// these, work that the interpreter fails to count stands out as a timeout.
constexpr int64_t kSteps = 20'000;
constexpr size_t kMemory = 1 << 20;

// `mark` is in each kind of text that a request can send.
chat::Chat ChatWith(const std::string& mark, const Json& arguments, bool continued) {
  const Json fields = Json::Parse(Cat(R"({"name": "Ana )", mark, R"(", "reasoning": "hm )", mark,
                                      R"(", "tool_calls": [{"function": {"name": "tide", )",
                                      R"("arguments": {")", mark, R"(": [1, 2.5, null]}}}]})"),
                                  "message")
                          .value();
  return {.messages = {{"system", Cat(" Be brief, ", mark, ".\n")},
                       {"user", Cat(mark, " <s> \"Sète\" 🐟\r\n", mark)},
                       {mark, std::nullopt, fields},
                       {"assistant", Cat("<think>a</think> ", mark, " ")}},
          .continue_final_message = continued,
          .arguments = arguments};
}

absl::StatusOr<chat::Prompt> Render(const jinja::Template& parsed, const chat::Chat& chat) {
  const chat::NamedToken tokens[] = {{"bos_token", "<s>"}, {"eos_token", "</s>"}};
  jinja::Heap heap;
  heap.Step(jinja::kMaxSteps - kSteps);
  heap.Use(jinja::kMaxMemory - kMemory);
  return chat::RenderPrompt(parsed, chat, tokens, heap);
}

// A message may have several lines, since a template can raise its own.
void CheckError(const absl::Status& status) {
  const std::string message(status.message());
  FUZZ_CHECK(absl::IsInvalidArgument(status) && IsValidUtf8(message), message);
}

// Checks the ranges, and gives the text outside them.
std::string OwnText(const chat::Prompt& prompt) {
  const std::string_view text = prompt.text;
  std::string own;
  size_t done = 0;
  for (const auto [begin, end] : prompt.typed) {
    FUZZ_CHECK(done <= begin && begin < end && end <= text.size(), begin, " to ", end);
    FUZZ_CHECK(IsValidUtf8(text.substr(begin, end - begin)), begin, " to ", end);
    own += text.substr(done, begin - done);
    done = end;
  }
  return Cat(own, text.substr(done));
}

}  // namespace

void FuzzOne(std::string_view input) {
  std::minstd_rand random = RandomFrom(input);
  const absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(TakePart(input));
  if (!parsed.ok()) return CheckError(parsed.status());
  Json arguments = Json::Parse(input, "arguments").value_or(Json());
  if (!arguments.IsObject()) arguments = Json();
  const bool continued = random() % 8 == 0;

  // An ideograph, which no filter changes, and which the input cannot foresee.
  std::string mark;
  AppendChar(0x4E00 + random() % 0x5000, mark);
  const absl::StatusOr<chat::Prompt> prompt = Render(*parsed, ChatWith(mark, arguments, continued));
  if (!prompt.ok()) return CheckError(prompt.status());
  FUZZ_CHECK(IsValidUtf8(prompt->text), Quote(prompt->text));

  // The request's text never passes for the template's. If the template writes the mark itself, it
  // does so for a request without it too.
  if (OwnText(*prompt).find(mark) == std::string::npos) return;
  const absl::StatusOr<chat::Prompt> other = Render(*parsed, ChatWith("㐀", arguments, continued));
  FUZZ_CHECK(!other.ok() || other->text.find(mark) != std::string::npos, prompt->text);
}

}  // namespace sardine
