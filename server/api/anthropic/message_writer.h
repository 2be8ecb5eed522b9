#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "base/json_writer.h"
#include "server/api/block_writer.h"

namespace sardine::api::anthropic {

class MessageWriter final : public BlockWriter {
 public:
  // `model` must outlive it. The calls of `eager_tools` are streamed unchecked, as they are
  // written.
  MessageWriter(std::string id, const service::ModelChoice& model, const Generation& generation,
                bool omits_thinking, std::set<std::string> eager_tools);

  std::string Whole(const service::GenerateDelta& reply) override;
  std::string LastEvents() override;
  std::string IdleEvents() override;

 private:
  std::string BeginEvents() override;
  std::string OpenEvents() override;
  std::string MoreEvents(std::string_view text,
                         std::span<const kernels::SampledToken> tokens) override;
  std::string CloseEvents() override;

  std::string DeltaEvent(std::string_view type, std::string_view key, std::string_view text) const;
  std::string InputEvent(std::string_view json) const;
  std::string SignatureOf(const ReplyBlock& thinking) const;
  // Without `whole`, as it is before its first delta.
  void WriteBlock(const ReplyBlock& block, bool whole, JsonWriter& json) const;
  void WriteMessage(bool whole, JsonWriter& json) const;
  void WriteStop(JsonWriter& json) const;
  void WriteUsage(JsonWriter& json) const;

  const std::string id_;
  const int64_t max_tokens_;
  const bool omits_thinking_;
  const std::set<std::string> eager_tools_;
};

}  // namespace sardine::api::anthropic
