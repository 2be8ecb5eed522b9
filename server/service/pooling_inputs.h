// The inputs of Embed, Rerank and Classify. Texts are prepared as sentence-transformers prepares
// them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error_details.h"
#include "server/service/job.h"

namespace sardine::service {

// The most tokens in one input.
int32_t InputLimit(const engine::ModelInfo& model);

// What goes before each text: the model's prompt of that name, or else its default one.
absl::StatusOr<std::string_view> PromptOf(const model::VectorConfig& config,
                                          const std::optional<std::string>& name);

// `bytes` are of all of a request's texts, with a query or a prompt counted for each input that it
// goes with.
absl::Status CheckTextBytes(const Field& at_fault, int64_t bytes);

// Of a request that has them as `inputs`, with `prompt` before each text.
absl::StatusOr<Demand> DemandOfInputs(std::string_view job, std::span<const Input> inputs,
                                      std::string_view prompt);

// The length that inputs are cut to. None if they are not to be cut.
absl::StatusOr<std::optional<int32_t>> CutLength(std::optional<bool> truncate,
                                                 std::optional<int64_t> truncate_prompt_tokens,
                                                 const engine::ModelInfo& model);

// Tokenizes the inputs of one request, which has them in `field`.
class PoolingInputs {
 public:
  // `call` must outlive it.
  PoolingInputs(const Call& call, Field field, std::optional<int32_t> cut);

  // `prompt` goes before a text, or before the query.
  absl::Status AddInput(std::string_view prompt, const Input& input);
  absl::Status AddPair(std::string_view prompt, std::string_view query, std::string_view document);

  std::vector<engine::EngineInput> Take() { return std::move(inputs_); }

 private:
  // The input that is being added.
  Field Current() const { return field_[std::ssize(inputs_)]; }
  std::string TextOf(std::string_view prompt, std::string_view text) const;
  absl::Status AddIds(std::span<const int64_t> ids);
  absl::Status AddAsChat(std::string_view prompt, std::string_view query,
                         std::string_view document);
  text::EncodeOptions Options() const;
  absl::Status PastLimit(std::string_view count) const;
  absl::Status NotEncoded(const absl::Status& why) const;
  absl::Status Add(engine::EngineInput input);

  const ServedModel& model_;
  const std::atomic<bool>& cancelled_;
  const Field field_;
  const int32_t limit_;
  const bool truncate_;
  std::vector<engine::EngineInput> inputs_;
  int64_t tokens_ = 0;
  bool pairs_ = false;
};

}  // namespace sardine::service
