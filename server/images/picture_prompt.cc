#include "server/images/picture_prompt.h"

#include <algorithm>
#include <utility>

#include "base/error_details.h"

namespace sardine::images {
namespace {

// A small file can hold a large picture, whose decoding costs the same however few its tokens.
int64_t MaxRequestPixels(const Policy& policy) {
  constexpr int64_t kLeast = 400'000'000;
  constexpr int64_t kLargestPictures = 8;
  return std::max(kLeast, std::min(policy.max_pixels, INT64_MAX / 16) * kLargestPictures);
}

int64_t TokensIn(const vision::Layout& layout) {
  int64_t tokens = 0;
  for (const vision::View& view : layout.views) tokens += view.tokens();
  return tokens;
}

absl::StatusOr<std::vector<vision::Picture>> LayOutAll(std::span<const chat::Image> images,
                                                       const vision::Processor& processor,
                                                       const Policy& policy, int64_t max_tokens) {
  std::vector<vision::Picture> pictures;
  int64_t pixels = 0;
  int64_t tokens = 0;
  for (const chat::Image& image : images) {
    ASSIGN_OR_RETURN(const image::Size size, Measure(image, policy));
    pixels += size.pixels();
    if (pixels > MaxRequestPixels(policy)) {
      return InImage(image, Invalid("takes the request past the limit of ",
                                    MaxRequestPixels(policy), " pixels in all its images"));
    }
    absl::StatusOr<vision::Layout> layout = processor.LayOut(size);
    RETURN_IF_ERROR(InImage(image, layout.status()));
    tokens += TokensIn(*layout);
    if (tokens > max_tokens) return absl::OutOfRangeError("the images have too many tokens");
    pictures.push_back({image.file, *std::move(layout), image.field});
  }
  return pictures;
}

}  // namespace

int64_t PromptPictures::Bytes() const {
  int64_t bytes = 0;
  for (const vision::Picture& picture : pictures) {
    bytes += int64_t{sizeof(picture)} + std::ssize(*picture.file) + std::ssize(picture.layout.text);
  }
  return bytes;
}

int64_t PromptPictures::DropStart(int64_t count) {
  auto picture = pictures.begin();
  auto start = starts.begin();
  for (; picture != pictures.end() && *start < count; ++picture) {
    start += std::ssize(picture->layout.views);
    count = std::max<int64_t>(count, start[-1] + picture->layout.views.back().tokens());
  }
  pictures.erase(pictures.begin(), picture);
  starts.erase(starts.begin(), start);
  for (int32_t& kept : starts) kept -= static_cast<int32_t>(count);
  return count;
}

int64_t ImageBytes(const chat::Chat& chat) {
  int64_t bytes = 0;
  for (const chat::ChatMessage& message : chat.messages) {
    bytes += std::ssize(message.seams) * int64_t{sizeof(chat::Seam)};
  }
  for (const chat::Image* image : chat::ImagesOf(chat)) {
    bytes += std::ssize(image->field) + std::ssize(image->file ? *image->file : image->url);
  }
  return bytes;
}

absl::Status InImage(const chat::Image& image, const absl::Status& status) {
  if (status.ok()) return status;
  // A lack of memory is not about the picture.
  if (DetailsOf(status).kind == ErrorKind::kBusy) return status;
  return Prepend(ErrorDetails::Of(Field::AsSent(image.field), " "), status);
}

absl::StatusOr<image::Size> Measure(const chat::Image& image, const Policy& policy) {
  if (std::ssize(*image.file) > policy.max_bytes) return InImage(image, TooManyBytes(policy));
  const absl::StatusOr<image::Size> size = image::ReadSize(*image.file);
  RETURN_IF_ERROR(InImage(image, size.status()));
  if (size->pixels() <= policy.max_pixels) return *size;
  return InImage(image, Invalid("has ", size->width, " x ", size->height,
                                " pixels, and --max-image-pixels is ", policy.max_pixels));
}

absl::StatusOr<std::vector<vision::Picture>> Expand(const vision::Processor& processor,
                                                    const Policy& policy, int64_t max_tokens,
                                                    chat::Prompt& prompt) {
  const std::string& placeholder = processor.placeholder();
  const std::vector<size_t> places = prompt.FindOwn(placeholder);
  if (places.size() != prompt.images.size()) {
    return InvalidField("the chat template writes ", Quote(placeholder), " ", places.size(),
                        " times, and ", Field("chat"), " has ", prompt.images.size(), " images");
  }
  ASSIGN_OR_RETURN(std::vector<vision::Picture> pictures,
                   LayOutAll(prompt.images, processor, policy, max_tokens));
  std::string text;
  size_t copied = 0;
  auto typed = prompt.typed.begin();
  const auto copy_until = [&](size_t end) {
    for (; typed != prompt.typed.end() && typed->end <= end; ++typed) {
      *typed = {typed->begin - copied + text.size(), typed->end - copied + text.size()};
    }
    text.append(prompt.text, copied, end - copied);
  };
  for (size_t i = 0; i < places.size(); ++i) {
    copy_until(places[i]);
    text += pictures[i].layout.text;
    copied = places[i] + placeholder.size();
  }
  copy_until(prompt.text.size());
  prompt.text = std::move(text);
  return pictures;
}

absl::StatusOr<PromptPictures> Locate(std::vector<vision::Picture> pictures,
                                      std::span<const int32_t> ids, int32_t token) {
  int64_t tokens = 0;
  for (const vision::Picture& picture : pictures) tokens += TokensIn(picture.layout);
  const int64_t found = std::ranges::count(ids, token);
  if (found > tokens) {
    return InvalidField(Field("chat"), " has images, so its text cannot spell the image token, ",
                        token);
  }
  std::vector<int32_t> starts;
  auto next = ids.begin();
  for (const vision::Picture& picture : pictures) {
    for (const vision::View& view : picture.layout.views) {
      const auto run = std::find(next, ids.end(), token);
      next = run + std::min<int64_t>(view.tokens(), ids.end() - run);
      if (std::count(run, next, token) != view.tokens()) {
        return absl::FailedPreconditionError(
            Cat("the model's tokenizer does not give its image token, ", token, ", for an image"));
      }
      starts.push_back(static_cast<int32_t>(run - ids.begin()));
    }
  }
  return PromptPictures{std::move(pictures), std::move(starts)};
}

}  // namespace sardine::images
