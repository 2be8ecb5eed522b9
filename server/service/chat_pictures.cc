#include "server/service/chat_pictures.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "base/error_details.h"

namespace sardine::service {
namespace {

// All that can be known without a fetch.
absl::Status CheckImages(const JobContext& context, std::span<const chat::Image* const> images) {
  const ServedModel& model = context.model;
  const int64_t limit = model.images.max_images;
  if (model.info.pictures == nullptr && limit > 0) {
    return images::InImage(*images[0],
                           absl::FailedPreconditionError(
                               Cat("is an image, and the model ", model.info.why_no_pictures)));
  }
  if (std::ssize(images) > limit) {
    return images::InImage(*images[limit], Invalid("is image ", limit + 1, " of ", images.size(),
                                                   ", and --max-images is ", limit));
  }
  for (const chat::Image* image : images) {
    RETURN_IF_ERROR(image->file != nullptr
                        ? images::Measure(*image, model.images).status()
                        : images::InImage(*image, context.fetcher.Check(image->url)));
  }
  return absl::OkStatus();
}

// One at a time, so that the queue's limit is asked after each. `missing` has the first one last.
absl::Status FetchImages(Call& call, std::vector<chat::Image*> missing, int64_t bytes,
                         std::function<absl::Status()> then) {
  if (missing.empty()) return then();
  chat::Image& image = *missing.back();
  missing.pop_back();
  const auto fetched = std::make_shared<absl::StatusOr<std::string>>();
  auto go_on = [&call, &image, fetched, missing = std::move(missing), bytes,
                then = std::move(then)]() mutable -> absl::Status {
    RETURN_IF_ERROR(images::InImage(image, fetched->status()));
    image.file = std::make_shared<const std::string>(*std::move(*fetched));
    RETURN_IF_ERROR(images::Measure(image, call.context().model.images).status());
    return FetchImages(call, std::move(missing), bytes + std::ssize(*image.file), std::move(then));
  };
  ASSIGN_OR_RETURN(const std::shared_ptr<Waiter> waiter, call.Wait(bytes, std::move(go_on)));
  call.context().fetcher.Fetch({.url = image.url,
                                .tenant = call.tenant(),
                                .ended = [waiter] { return waiter->GivenUp(); },
                                .started = [waiter] { waiter->Begin(); },
                                .done =
                                    [waiter, fetched](absl::StatusOr<std::string> file) {
                                      *fetched = std::move(file);
                                      waiter->Resume();
                                    }});
  return absl::OkStatus();
}

}  // namespace

absl::Status WithImageFiles(Call& call, chat::Chat& chat, int64_t bytes,
                            std::function<absl::Status()> then) {
  const std::vector<const chat::Image*> images = chat::ImagesOf(chat);
  if (images.empty()) return then();
  RETURN_IF_ERROR(CheckImages(call.context(), images));
  std::vector<chat::Image*> missing;
  for (chat::ChatMessage& message : chat.messages) {
    for (chat::Seam& seam : message.seams) {
      if (seam.image && seam.image->file == nullptr) missing.push_back(&*seam.image);
    }
  }
  std::ranges::reverse(missing);
  return FetchImages(call, std::move(missing), bytes, std::move(then));
}

absl::Status SubmitWithPictures(Call& call, std::vector<engine::EngineRequest> parts,
                                images::PromptPictures pictures, int64_t held_bytes) {
  if (pictures.pictures.empty()) return call.Submit(std::move(parts), held_bytes);
  // Only the call holds it for longer, so that the encoder's work never keeps the encoder alive.
  const std::shared_ptr<const engine::Variant> variant = call.variant();
  if (call.ended()) return absl::CancelledError();
  if (variant == nullptr || variant->pictures == nullptr) {
    return absl::FailedPreconditionError("the model's vision tower is not loaded");
  }
  using Insets = absl::StatusOr<std::vector<kernels::Inset>>;
  const auto encoded = std::make_shared<Insets>();
  auto submit = [&call, encoded, parts = std::move(parts), starts = std::move(pictures.starts),
                 held_bytes]() mutable -> absl::Status {
    ASSIGN_OR_RETURN(parts[0].insets, std::move(*encoded));
    SARDINE_CHECK(parts[0].insets.size() == starts.size());
    for (size_t i = 0; i < starts.size(); ++i) parts[0].insets[i].start = starts[i];
    return call.Submit(std::move(parts), held_bytes);
  };
  ASSIGN_OR_RETURN(const std::shared_ptr<Waiter> waiter,
                   call.Wait(held_bytes + pictures.Bytes(), std::move(submit)));
  variant->pictures->Encode({.pictures = std::move(pictures.pictures),
                             .tenant = call.tenant(),
                             .cache_scope = call.cache_scope(),
                             .ended = [waiter] { return waiter->GivenUp(); },
                             .started = [waiter] { waiter->Begin(); },
                             .done =
                                 [waiter, encoded](Insets insets) {
                                   *encoded = std::move(insets);
                                   waiter->Resume();
                                 }});
  return absl::OkStatus();
}

}  // namespace sardine::service
