#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "server/api/generation.h"

namespace sardine::api {

// A stretch of a reply that is all thinking, all text, or one call.
struct ReplyBlock {
  enum class Kind { kThinking, kText, kCall };

  Kind kind = Kind::kText;
  std::string text;  // A call's is its arguments.
  std::string id;    // Of a call, as is the next.
  std::string name;
  std::vector<kernels::SampledToken> tokens;  // Of a text, if logprobs were asked for.
  bool cut = false;                           // Whether a limit ended the reply within it.
};

// For a dialect whose reply is a list of blocks, in the order in which the model wrote them. It
// splits the deltas of one choice, so the list is the same whether it is streamed or not.
class BlockWriter : public ReplyWriter {
 public:
  // `model` must outlive it.
  BlockWriter(const service::ModelChoice& model, bool stream) : model_(model), stream_(stream) {}

  void AppendEvents(const service::GenerateDelta& delta, std::string& events) final;
  bool Gathers() const final { return true; }
  int64_t HeldBytes() const override { return held_bytes_; }

 protected:
  // These give a stream's events. The last three are about the last of the blocks.
  virtual std::string BeginEvents() = 0;
  virtual std::string OpenEvents() = 0;
  virtual std::string MoreEvents(std::string_view text,
                                 std::span<const kernels::SampledToken> tokens) = 0;
  virtual std::string CloseEvents() = 0;

  const service::ModelChoice& chosen() const { return model_; }
  const service::ServedModel& model() const { return model_.model(); }
  const std::vector<ReplyBlock>& blocks() const { return blocks_; }
  int64_t last_index() const { return std::ssize(blocks_) - 1; }
  uint64_t seed() const { return seed_; }
  // Until the end it has only the prompt's tokens.
  const service::GenerateSummary& summary() const { return summary_; }
  // How the choice ended, without its text and tokens.
  const service::ChoiceDelta& ending() const { return ending_; }

 private:
  void AddChoice(const service::ChoiceDelta& choice, bool has_logprobs, std::string& events);
  void Open(ReplyBlock block, std::string& events);
  void AddText(ReplyBlock::Kind kind, std::string_view text, std::string& events);
  void Extend(std::string_view text, std::string& events);
  // Of the tokens that wait, keeps only the last ones, which spell `text`. The others were markers.
  void KeepTokensOf(std::string_view text);

  const service::ModelChoice& model_;
  const bool stream_;
  std::vector<ReplyBlock> blocks_;
  std::vector<kernels::SampledToken> tokens_;  // Those whose text has not come yet.
  bool begun_ = false;
  uint64_t seed_ = 0;
  service::GenerateSummary summary_;
  service::ChoiceDelta ending_;
  int64_t held_bytes_ = 0;
};

// A call's arguments, or an empty object if they were cut short.
Json ArgumentsOf(const ReplyBlock& call);

}  // namespace sardine::api
