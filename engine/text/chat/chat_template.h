// From a conversation to token ids, by the model's own template. See docs/chat.md.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/chat/chat.h"
#include "engine/text/template_files.h"
#include "engine/text/tokenizer.h"

namespace sardine::chat {

struct ChatOptions {
  std::filesystem::path template_file;  // In place of the model's. Empty for none.
  bool allow_special_tokens = false;    // Whether those typed in a request count as tokens.
};

// Immutable and thread-safe.
class ChatTemplate {
 public:
  // `own` are the model's templates. A fault in `template_file` is an error. A model with no
  // template, or with one that we cannot read, loads: it can still complete text. The tokenizer
  // must outlive the result.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(
      const absl::StatusOr<text::TemplateSources>& own, const text::Tokenizer& tokenizer,
      const ChatOptions& options);

  ~ChatTemplate();

  // FailedPrecondition, which Encode gives too, if there is no template that works.
  const absl::Status& status() const;
  // The same, for a chat with tools.
  const absl::Status& tools_status() const;
  // Empty if there is none.
  const std::string& source() const;
  // The template for chats with pictures, if the model has another for those. Otherwise null.
  const ChatTemplate* for_images() const;

  // InvalidArgument if the chat is malformed or empty, or the template refuses it or passes a
  // limit. `cancelled` may be null. With the argument `tools`, a model's template named "tool_use"
  // takes the place of its default one. `max_steps` may lower the usual limit.
  absl::StatusOr<Prompt> Render(const Chat& chat, const std::atomic<bool>* cancelled,
                                int64_t max_steps = INT64_MAX) const;
  // OutOfRange if there are more than `max_tokens`.
  absl::StatusOr<std::vector<int32_t>> Tokenize(const Prompt& prompt, int64_t max_tokens,
                                                const std::atomic<bool>* cancelled) const;
  // Both in turn.
  absl::StatusOr<std::vector<int32_t>> Encode(const Chat& chat, int64_t max_tokens,
                                              const std::atomic<bool>* cancelled) const;

 private:
  struct State;

  explicit ChatTemplate(std::unique_ptr<const State> state);

  std::unique_ptr<const State> state_;
};

}  // namespace sardine::chat
