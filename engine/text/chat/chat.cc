#include "engine/text/chat/chat.h"

#include <algorithm>

#include "engine/text/plain_ranges.h"

namespace sardine::chat {

void ChatMessage::Prepend(std::string_view text) {
  (content ? *content : content.emplace()).insert(0, text);
  for (Seam& seam : seams) seam.at += text.size();
}

void ChatMessage::Append(std::string_view separator, const ChatMessage& other) {
  std::string& text = content ? *content : content.emplace();
  if (!text.empty() || has_images()) text += separator;
  for (const Seam& seam : other.seams) seams.emplace_back(seam).at += text.size();
  if (other.content) text += *other.content;
}

std::string_view ChatMessage::LastText() const {
  if (!content) return "";
  return std::string_view(*content).substr(has_images() ? seams.back().at : 0);
}

ChatMessage ContentBuilder::Take(std::string role) {
  const auto is_image = [](const auto& part) { return std::holds_alternative<Image>(part); };
  const bool has_images = std::ranges::any_of(parts_, is_image);
  ChatMessage message = {std::move(role)};
  std::string& text = message.content.emplace();
  bool after_text = false;
  for (auto& part : std::exchange(parts_, {})) {
    if (is_image(part)) {
      message.seams.push_back({text.size(), std::get<Image>(std::move(part))});
      after_text = false;
      continue;
    }
    if (std::exchange(after_text, true)) {
      has_images ? message.seams.push_back({text.size()}) : text.push_back('\n');
    }
    text += std::get<std::string>(part);
  }
  return message;
}

std::vector<const Image*> ImagesOf(const Chat& chat) {
  std::vector<const Image*> images;
  for (const ChatMessage& message : chat.messages) {
    for (const Seam& seam : message.seams) {
      if (seam.image) images.push_back(&*seam.image);
    }
  }
  return images;
}

std::vector<size_t> Prompt::FindOwn(std::string_view word) const {
  std::vector<size_t> places;
  for (size_t at = 0; !word.empty() && (at = text.find(word, at)) != std::string::npos;) {
    const bool own = text::Overlapping(typed, {at, at + word.size()}).empty();
    if (own) places.push_back(at);
    at += own ? word.size() : 1;
  }
  return places;
}

}  // namespace sardine::chat
