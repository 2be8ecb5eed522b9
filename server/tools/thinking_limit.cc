#include "server/tools/thinking_limit.h"

#include <utility>
#include <vector>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/reply_reader.h"

namespace sardine::tools {
namespace {

using engine::Constraint;
using SharedMask = std::shared_ptr<const kernels::TokenMask>;

struct Limit {
  int64_t max_tokens = 0;
  std::vector<int32_t> end;      // The tokens that end thinking.
  std::vector<SharedMask> only;  // For each of those.
  SharedMask any;
};

class AnyTokens final : public Constraint, public std::enable_shared_from_this<AnyTokens> {
 public:
  explicit AnyTokens(SharedMask mask) : mask_(std::move(mask)) {}

  SharedMask allowed() const override { return mask_; }
  absl::StatusOr<Ptr> After(int32_t /*token*/) const override { return shared_from_this(); }
  Ptr QuicklyAfter(int32_t /*token*/) const override { return shared_from_this(); }

 private:
  const SharedMask mask_;
};

// It reads the reply as the service does, so the two agree on what is thinking.
class LimitedThinking final : public Constraint {
 public:
  LimitedThinking(std::shared_ptr<const Limit> limit, Ptr inner, ReplyReader reader, size_t forced)
      : limit_(std::move(limit)),
        inner_(std::move(inner)),
        reader_(std::move(reader)),
        forced_(forced) {}

  SharedMask allowed() const override {
    return Forces() ? limit_->only[forced_] : inner_->allowed();
  }

  absl::StatusOr<Ptr> After(int32_t token) const override {
    ASSIGN_OR_RETURN(Ptr inner, inner_->After(token));
    return With(std::move(inner), token);
  }

  Ptr QuicklyAfter(int32_t token) const override {
    Ptr inner = inner_->QuicklyAfter(token);
    return inner == nullptr ? nullptr : With(std::move(inner), token);
  }

  std::vector<int32_t> Forced(int32_t most) const override { return inner_->Forced(most); }

 private:
  // Within a character, the inner constraint wants the rest of that first.
  bool Forces() const {
    return reader_.parser().thinking() && reader_.thinking_tokens() >= limit_->max_tokens &&
           forced_ < limit_->end.size() &&
           kernels::Allows(*inner_->allowed(), limit_->end[forced_]);
  }

  Ptr With(Ptr inner, int32_t token) const {
    ReplyReader reader = reader_;
    reader.Push(token, /*may_stop=*/false);
    const bool forced = Forces();
    const bool over = !reader.parser().thinking() && !reader.parser().before_thinking();
    if (over) return inner;
    return std::make_shared<LimitedThinking>(
        limit_, std::move(inner), std::move(reader),
        forced && reader.parser().thinking() ? forced_ + 1 : 0);
  }

  const std::shared_ptr<const Limit> limit_;
  const Ptr inner_;
  const ReplyReader reader_;
  const size_t forced_;  // How many of the tokens that end it have come.
};

// The mask of the ids from `first` to before `end`.
SharedMask MaskOf(int32_t first, int32_t end, int32_t vocabulary) {
  kernels::TokenMask mask((vocabulary + 31) / 32);
  for (int32_t id = first; id < std::min(end, vocabulary); ++id) mask[id / 32] |= 1U << id % 32;
  return std::make_shared<const kernels::TokenMask>(std::move(mask));
}

}  // namespace

ConstraintWrapper LimitThinking(int64_t max_tokens, const text::Tokenizer& tokenizer,
                                int32_t vocabulary,
                                const std::shared_ptr<const ReplyRules>& rules) {
  auto limit = std::make_shared<Limit>();
  limit->max_tokens = max_tokens;
  limit->end =
      tokenizer.Encode(Trimmed(rules->syntax->frame.thought_end), {.add_special_tokens = false})
          .value_or(std::vector<int32_t>());
  for (const int32_t id : limit->end) limit->only.push_back(MaskOf(id, id + 1, vocabulary));
  limit->any = MaskOf(0, vocabulary, vocabulary);
  return [limit, reader = ReplyReader(tokenizer, {}, rules)](Constraint::Ptr inner) {
    if (inner == nullptr) inner = std::make_shared<AnyTokens>(limit->any);
    return std::make_shared<LimitedThinking>(limit, std::move(inner), reader, 0);
  };
}

}  // namespace sardine::tools
