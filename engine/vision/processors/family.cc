#include "engine/vision/processors/family.h"

#include <bit>

#include "base/status.h"

namespace sardine::vision {

FamilyProcessor::FamilyProcessor(Traits traits)
    : traits_(std::move(traits)), format_{traits_.patch, traits_.pixels.levels} {}

std::string FamilyProcessor::Settings() const {
  std::string text = Cat(traits_.settings, " ", traits_.placeholder, " ", traits_.token, " ",
                         traits_.patch, " ", traits_.merge, " ", traits_.most_view_tokens, " ",
                         static_cast<int>(traits_.pixels.filter));
  for (const float level : format_.levels) {
    absl::StrAppend(&text, " ", absl::Hex(std::bit_cast<uint32_t>(level)));
  }
  return text;
}

absl::StatusOr<Layout> FamilyProcessor::LayOut(image::Size size) const {
  RETURN_IF_ERROR(image::CheckSides(size));
  return Arrange(size);
}

absl::StatusOr<std::vector<image::Rgb>> FamilyProcessor::Cut(std::string_view file) const {
  ASSIGN_OR_RETURN(image::Rgb picture, image::Decode(file));
  ASSIGN_OR_RETURN(const Layout layout, Arrange(picture.size));
  return CutViews(std::move(picture), layout);
}

std::vector<image::Rgb> FamilyProcessor::CutViews(image::Rgb picture, const Layout& layout) const {
  std::vector<image::Rgb> views;
  views.push_back(Resized(std::move(picture), SizeOf(layout.views.front())));
  return views;
}

View FamilyProcessor::ViewOf(int32_t token_rows, int32_t token_columns) const {
  return {token_rows * traits_.merge, token_columns * traits_.merge, token_rows, token_columns};
}

image::Size FamilyProcessor::SizeOf(const View& view) const {
  return {view.columns * traits_.patch, view.rows * traits_.patch};
}

image::Rgb FamilyProcessor::Resized(image::Rgb picture, image::Size size) const {
  if (picture.size == size) return picture;
  return image::Resize(picture, size, traits_.pixels.filter);
}

std::string Repeat(std::string_view text, int64_t times) {
  std::string repeated;
  repeated.reserve(text.size() * times);
  for (int64_t i = 0; i < times; ++i) repeated += text;
  return repeated;
}

}  // namespace sardine::vision
