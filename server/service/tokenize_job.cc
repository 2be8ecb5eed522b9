#include "server/service/tokenize_job.h"

#include "server/service/chat_pictures.h"
#include "server/service/input_processor.h"

namespace sardine::service {
namespace {

int64_t ChatBytes(const chat::Chat& chat) { return BytesOf(chat) + images::ImageBytes(chat); }

// OutOfRange if there are more than kMaxTokenizeTokens.
absl::StatusOr<std::vector<int32_t>> Tokenize(const TokenizeRequest& request, const Call& call) {
  const JobContext& context = call.context();
  if (const auto* chat = std::get_if<chat::Chat>(&request.input)) {
    ASSIGN_OR_RETURN(EncodedInput encoded, EncodeChat(context.model, context.syntax, *chat,
                                                      kMaxTokenizeTokens, call.ended()));
    return std::move(encoded.ids);
  }
  absl::StatusOr<std::vector<int32_t>> ids = context.model.tokenizer.Encode(
      std::get<std::string>(request.input),
      {request.add_special_tokens, kMaxTokenizeTokens, &call.ended()});
  RETURN_IF_ERROR(InField(Field("text"), ids.status()));
  return ids;
}

}  // namespace

absl::StatusOr<Demand> TokenizeJob::Check(const engine::ModelInfo& /*model*/) {
  const auto* text = std::get_if<std::string>(&request().input);
  return Demand{text != nullptr ? std::ssize(*text)
                                : ChatBytes(std::get<chat::Chat>(request().input))};
}

absl::Status TokenizeJob::Start(Call& call) {
  started_ = TakeRequest();
  auto* chat = std::get_if<chat::Chat>(&started_.input);
  if (chat == nullptr) return Answer(call);
  return WithImageFiles(call, *chat, ChatBytes(*chat), [this, &call] { return Answer(call); });
}

absl::Status TokenizeJob::Answer(Call& call) {
  const TokenizeRequest request = std::exchange(started_, {});
  absl::StatusOr<std::vector<int32_t>> ids = Tokenize(request, call);
  if (absl::IsOutOfRange(ids.status())) {
    const Field field(std::holds_alternative<std::string>(request.input) ? "text" : "chat");
    return InvalidField(field, " has more tokens than the limit of ", kMaxTokenizeTokens);
  }
  RETURN_IF_ERROR(ids.status());
  if (call.End()) Send(*std::move(ids));
  return absl::OkStatus();
}

}  // namespace sardine::service
