#include "server/service/detokenize_job.h"

#include <algorithm>

#include "server/service/checks.h"

namespace sardine::service {

absl::StatusOr<Demand> DetokenizeJob::Check(const engine::ModelInfo& /*model*/) {
  return Demand{std::ssize(request().token_ids) * int64_t{sizeof(int64_t)}};
}

absl::Status DetokenizeJob::Start(Call& call) {
  const DetokenizeRequest request = TakeRequest();
  const ServedModel& model = call.context().model;
  const int32_t vocabulary = std::max(model.info.config.vocabulary, model.tokenizer.size());
  ASSIGN_OR_RETURN(
      const std::vector<int32_t> ids,
      CheckTokenIds(Field("token_ids"), request.token_ids, kMaxTokenizeTokens, vocabulary));
  std::string text = model.tokenizer.Decode(ids, request.skip_special_tokens);
  if (call.End()) Send(std::move(text));
  return absl::OkStatus();
}

}  // namespace sardine::service
