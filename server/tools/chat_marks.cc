#include "server/tools/chat_marks.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

// A mark is this, the part's number and a letter. No change of case and no escaping alters digits.
constexpr std::string_view kMarkStart = "830597146";

const chat::Image& ImageAt(const chat::Chat& chat, const ChatPart& part) {
  const std::optional<chat::Image>& image = chat.messages[part.index].seams[part.within].image;
  SARDINE_CHECK(image.has_value());
  return *image;
}

}  // namespace

Field ChatPart::FieldIn(const chat::Chat& chat) const {
  if (kind == Kind::kTool) return FieldOf(chat.tools[index]);
  if (kind == Kind::kImage) {
    return Field::AsSent(ImageAt(chat, *this).field);
  }
  const Field message = Field("messages")[static_cast<int64_t>(index)];
  if (kind == Kind::kContent) return message.Member("content");
  return message.Member("tool_calls")[static_cast<int64_t>(within)];
}

MarkedChat::MarkedChat(chat::Chat chat, const TemplateTraits& traits, bool names)
    : chat_(std::move(chat)) {
  using Kind = ChatPart::Kind;
  if (std::exchange(chat_.continue_final_message, false)) chat_.add_generation_prompt = false;
  for (size_t i = 0; i < chat_.messages.size(); ++i) {
    chat::ChatMessage& message = chat_.messages[i];
    if (message.content && (message.role == "tool" || !IsBlank(*message.content))) {
      std::string& text = *message.content;
      // An assistant's text may hold thinking, which would take a mark along, so its tags are
      // spoilt. It keeps its length, for a template that cuts it.
      if (message.role != "assistant") {
        message.Prepend(MarkFor({Kind::kContent, i}));
      } else {
        std::ranges::replace_if(text, [](char c) { return c == '<' || c == '['; }, '(');
      }
      text += MarkFor({Kind::kContent, i});
    }
    for (size_t k = 0; k < message.seams.size(); ++k) {
      if (message.seams[k].image) message.seams[k].label = MarkFor({Kind::kImage, i, k});
    }
    for (size_t k = 0; k < message.tool_calls.size(); ++k) {
      chat::ToolCall& call = message.tool_calls[k];
      if (names) call.name += MarkFor({Kind::kCall, i, k});
      // A template gets calls only if it is known to write arguments that are an object.
      if (!WritesCalls(chat_, traits) ||
          !Json::Parse(call.arguments, "arguments").value_or(Json()).IsObject()) {
        call.arguments += MarkFor({Kind::kArguments, i, k});
      }
    }
  }
  for (size_t i = 0; names && i < chat_.tools.size(); ++i) {
    chat_.tools[i].name += MarkFor({Kind::kTool, i});
  }
}

std::string MarkedChat::MarkFor(ChatPart part) {
  parts_.push_back(part);
  return Cat(kMarkStart, parts_.size() - 1, "x");
}

std::vector<size_t> MarkedChat::FindMarks(std::string_view prompt) const {
  constexpr size_t kMaxDigits = 10;
  std::vector<size_t> places(parts_.size(), std::string_view::npos);
  for (size_t at = 0; (at = prompt.find(kMarkStart, at)) != std::string_view::npos;) {
    at += kMarkStart.size();
    const std::string_view digits = prompt.substr(at, kMaxDigits);
    size_t number = places.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (number < places.size()) places[number] = std::min(places[number], at);
  }
  return places;
}

std::vector<size_t> MarkedChat::SortImages(const std::vector<size_t>& places) const {
  std::vector<size_t> images;
  for (size_t i = 0; i < parts_.size(); ++i) {
    if (parts_[i].kind == ChatPart::Kind::kImage) images.push_back(i);
  }
  std::ranges::sort(images, {}, [&](size_t i) { return places[i]; });
  return images;
}

std::optional<ChatPart> MarkedChat::FirstMissing(const chat::Prompt& prompt,
                                                 std::string_view placeholder) const {
  const std::vector<size_t> places = FindMarks(prompt.text);
  const auto missing = std::ranges::find(places, std::string_view::npos);
  if (missing != places.end()) return parts_[missing - places.begin()];
  const std::vector<size_t> images = SortImages(places);
  if (images.empty()) return std::nullopt;
  const std::vector<size_t> written = prompt.FindOwn(placeholder);
  if (written.size() >= images.size()) return std::nullopt;
  // Some templates write a message's pictures after all its text, so this says only which is lost,
  // and not whether one is.
  for (size_t i = 0; i + 1 < images.size(); ++i) {
    const auto next = std::ranges::lower_bound(written, places[images[i]]);
    if (next == written.end() || *next >= places[images[i + 1]]) return parts_[images[i]];
  }
  return parts_[images.back()];
}

std::vector<chat::Image> MarkedChat::ImagesIn(std::string_view prompt) const {
  std::vector<chat::Image> images;
  for (const size_t i : SortImages(FindMarks(prompt))) images.push_back(ImageAt(chat_, parts_[i]));
  return images;
}

}  // namespace sardine::tools
