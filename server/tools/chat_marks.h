// Finds out whether a template leaves out any part of a chat. Each part of a copy gets a mark of
// its own, and the marks that are missing from the copy's prompt tell.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error_details.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

struct ChatPart {
  enum class Kind { kContent, kCall, kArguments, kTool, kImage };

  // Its place in the request, such as messages[2].tool_calls[0].
  Field FieldIn(const chat::Chat& chat) const;

  Kind kind;
  size_t index;       // Of the message, or of the tool.
  size_t within = 0;  // Of the call or the seam, in the message.
};

class MarkedChat {
 public:
  // Blank text gets no mark, nor does thinking, which templates drop on purpose.
  // Without `names`, neither do calls and tools.
  MarkedChat(chat::Chat chat, const TemplateTraits& traits, bool names);

  const chat::Chat& chat() const { return chat_; }

  // The first part whose mark `prompt` lacks, or else a picture that lacks its placeholder. The
  // time is about linear in the prompt.
  std::optional<ChatPart> FirstMissing(const chat::Prompt& prompt,
                                       std::string_view placeholder) const;
  // The pictures as `prompt`, which lacks nothing, has them. It need not be the order of the chat.
  std::vector<chat::Image> ImagesIn(std::string_view prompt) const;

 private:
  // For each part, where its mark first is, or npos.
  std::vector<size_t> FindMarks(std::string_view prompt) const;
  // The numbers of the parts that are pictures, by the places of their marks.
  std::vector<size_t> SortImages(const std::vector<size_t>& places) const;
  std::string MarkFor(ChatPart part);

  chat::Chat chat_;
  std::vector<ChatPart> parts_;
};

}  // namespace sardine::tools
