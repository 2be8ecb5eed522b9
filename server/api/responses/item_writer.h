#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/json_writer.h"
#include "server/api/block_writer.h"
#include "server/api/responses/response_store.h"

namespace sardine::api::responses {

// What a response is from its start, and the count of its events. The transport shares it, since
// a stream may fail on any thread.
class ResponseHead {
 public:
  // `settings` is an object, whose members the response repeats.
  ResponseHead(std::string id, std::shared_ptr<const service::ModelChoice> model,
               std::string_view settings);

  const std::string& id() const { return id_; }
  int64_t bytes() const { return std::ssize(members_); }

  // Leaves the response's object open.
  JsonWriter& Begin(std::string_view status, JsonWriter& json) const;
  // `write` adds the members that follow its type and number.
  std::string Event(std::string_view type, absl::FunctionRef<void(JsonWriter&)> write);
  std::string FailedEvent(const http::HttpError& error);

 private:
  const std::string id_;
  const std::shared_ptr<const service::ModelChoice> model_;
  std::string members_;
  std::atomic<int64_t> events_ = 0;
};

// Writes a reply's blocks as the items of a response.
class ItemWriter final : public BlockWriter {
 public:
  // Gets the response once it is complete, before the client can know that.
  using Keep = std::function<void(const std::string& json, std::span<const ReplyBlock> output)>;

  // `kept_bytes` is about the size of what `keep` holds, which may be null.
  ItemWriter(std::shared_ptr<ResponseHead> head, const service::ModelChoice& model, bool stream,
             Callees callees, Keep keep, int64_t kept_bytes);

  std::string Whole(const service::GenerateDelta& reply) override;
  std::string LastEvents() override;
  std::string IdleEvents() override;
  int64_t HeldBytes() const override;
  bool FailsInStream(const absl::Status& error) const override;

 private:
  std::string BeginEvents() override;
  std::string OpenEvents() override;
  std::string MoreEvents(std::string_view text,
                         std::span<const kernels::SampledToken> tokens) override;
  std::string CloseEvents() override;

  Callee CalleeOf(const ReplyBlock& call) const;
  std::string IdOf(size_t index) const;
  bool Complete() const;

  std::string ProgressEvent(std::string_view type);
  // These four are about the last item.
  std::string ItemEvent(std::string_view type, bool done);
  std::string WithinItem(std::string_view type, absl::FunctionRef<void(JsonWriter&)> write);
  std::string TextEvent(std::string_view stage, std::string_view key, std::string_view text,
                        std::span<const kernels::SampledToken> tokens);
  std::string PartEvent(std::string_view type);

  void WriteLogprobs(std::span<const kernels::SampledToken> tokens, JsonWriter& json) const;
  void WritePart(const ReplyBlock& block, JsonWriter& json) const;
  void WriteCall(const ReplyBlock& call, JsonWriter& json) const;
  void WriteItem(size_t index, bool done, JsonWriter& json) const;
  void WriteUsage(JsonWriter& json) const;
  // The complete response, which is then kept.
  std::string Finish();

  const std::shared_ptr<ResponseHead> head_;
  const Callees callees_;
  const Keep keep_;
  const int64_t kept_bytes_;
  bool announced_ = false;
};

}  // namespace sardine::api::responses
