#include "server/api/block_writer.h"

#include <utility>

namespace sardine::api {
namespace {

// About what each takes as JSON, beside its text.
constexpr int64_t kBlockJsonBytes = 256;
constexpr int64_t kLogprobJsonBytes = 64;

}  // namespace

void BlockWriter::AppendEvents(const service::GenerateDelta& delta, std::string& events) {
  seed_ = delta.seed;
  summary_ = {.prompt_tokens = delta.prompt_tokens};
  if (!std::exchange(begun_, true) && stream_) events += BeginEvents();
  summary_ = delta.summary.value_or(summary_);
  for (const service::ChoiceDelta& choice : delta.choices) {
    AddChoice(choice, delta.has_logprobs, events);
    ending_ = {.finish = choice.finish, .called = choice.called, .stop = choice.stop};
  }
}

void BlockWriter::AddChoice(const service::ChoiceDelta& choice, bool has_logprobs,
                            std::string& events) {
  const tools::ReplyParts& parts = choice.parts;
  if (has_logprobs) tokens_.insert(tokens_.end(), choice.tokens.begin(), choice.tokens.end());
  // One token may end a call, and go on with text.
  std::span<const tools::CallDelta> calls = parts.calls;
  if (!calls.empty() && calls[0].id.empty() && !blocks_.empty()) {
    Extend(calls[0].arguments, events);
    calls = calls.subspan(1);
  }
  AddText(ReplyBlock::Kind::kThinking, parts.reasoning, events);
  AddText(ReplyBlock::Kind::kText, parts.text, events);
  for (const tools::CallDelta& call : calls) {
    Open({.kind = ReplyBlock::Kind::kCall, .id = call.id, .name = call.name}, events);
    Extend(call.arguments, events);
  }
  if (!parts.reasoning.empty() || !parts.calls.empty()) tokens_.clear();
  if (choice.finish == engine::FinishReason::kNotYet || blocks_.empty()) return;
  blocks_.back().cut = choice.finish != engine::FinishReason::kStop;
  if (stream_) events += CloseEvents();
}

void BlockWriter::Open(ReplyBlock block, std::string& events) {
  if (stream_ && !blocks_.empty()) events += CloseEvents();
  held_bytes_ += kBlockJsonBytes;
  blocks_.push_back(std::move(block));
  if (stream_) events += OpenEvents();
}

void BlockWriter::AddText(ReplyBlock::Kind kind, std::string_view text, std::string& events) {
  if (text.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind) {
    KeepTokensOf(text);
    Open({.kind = kind}, events);
  }
  Extend(text, events);
}

void BlockWriter::KeepTokensOf(std::string_view text) {
  auto first = tokens_.end();
  for (size_t bytes = 0; first != tokens_.begin() && bytes < text.size();) {
    bytes += model().tokenizer.TokenBytes((--first)->token).size();
  }
  tokens_.erase(tokens_.begin(), first);
}

void BlockWriter::Extend(std::string_view text, std::string& events) {
  if (text.empty()) return;
  ReplyBlock& block = blocks_.back();
  block.text += text;
  held_bytes_ += std::ssize(text);
  const size_t before = block.tokens.size();
  if (block.kind == ReplyBlock::Kind::kText) {
    for (kernels::SampledToken& token : std::exchange(tokens_, {})) {
      held_bytes_ += (1 + std::ssize(token.top)) * kLogprobJsonBytes;
      block.tokens.push_back(std::move(token));
    }
  }
  if (stream_) events += MoreEvents(text, std::span(block.tokens).subspan(before));
}

Json ArgumentsOf(const ReplyBlock& call) {
  const absl::StatusOr<Json> parsed = Json::Parse(call.text, "arguments");
  return parsed.ok() && parsed->IsObject() ? *parsed : Json::Parse("{}", "arguments").value();
}

}  // namespace sardine::api
