// Stand-ins for a model's processor and tower, and for the weights that have them.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/error_details.h"
#include "engine/live_weights.h"
#include "engine/vision/encoder.h"

namespace sardine {

// A picture has a view for each row of pixels, up to three, with a token for each column.
class ScriptedProcessor final : public vision::Processor {
 public:
  static constexpr int32_t kMostViews = 3;
  static constexpr int32_t kMostTokens = 40;

  explicit ScriptedProcessor(int32_t token) : token_(token) {}

  const std::string& placeholder() const override { return placeholder_; }
  int32_t token() const override { return token_; }
  const vision::PatchFormat& format() const override { return format_; }
  int32_t MostPatches() const override { return kMostTokens; }
  int32_t MostViewTokens() const override { return kMostTokens; }
  std::string Settings() const override { return ""; }

  absl::StatusOr<vision::Layout> LayOut(image::Size size) const override {
    if (size.width > kMostTokens) return Invalid("is too wide");
    vision::Layout layout;
    for (int32_t row = 0; row < std::min(size.height, kMostViews); ++row) {
      layout.views.push_back({1, size.width, 1, size.width});
      layout.text += "(";
      for (int32_t column = 0; column < size.width; ++column) layout.text += placeholder_;
      layout.text += ")";
    }
    return layout;
  }

  absl::StatusOr<std::vector<image::Rgb>> Cut(std::string_view file) const override {
    ASSIGN_OR_RETURN(image::Rgb whole, image::Decode(file));
    return std::vector{std::move(whole)};
  }

 private:
  const std::string placeholder_ = "<image>";
  const int32_t token_;
  const vision::PatchFormat format_;
};

// Its own tower, which answers at once unless it is told to hold its requests.
class ScriptedSeeingWeights final : public engine::LiveWeights, public vision::Encoder {
 public:
  void Hold() {
    const std::scoped_lock lock(mutex_);
    holds_ = true;
  }
  size_t held() const {
    const std::scoped_lock lock(mutex_);
    return held_.size();
  }
  vision::EncodeRequest TakeHeld() {
    const std::scoped_lock lock(mutex_);
    vision::EncodeRequest request = std::move(held_.front());
    held_.pop_front();
    return request;
  }
  // Whether anything else has the variant.
  bool in_use() const { return variant_.use_count() > 1; }

  static void Answer(const vision::EncodeRequest& request) {
    std::vector<kernels::Inset> insets;
    for (const vision::Picture& picture : request.pictures) {
      for (const vision::View& view : picture.layout.views) {
        insets.push_back({.rows = view.token_rows,
                          .columns = view.token_columns,
                          .key = Cat(insets.size(), *picture.file)});
      }
    }
    request.done(std::move(insets));
  }

  void Encode(vision::EncodeRequest request) override {
    std::unique_lock lock(mutex_);
    if (holds_) return held_.push_back(std::move(request));
    lock.unlock();
    Answer(request);
  }
  void ClearCache(std::optional<uint64_t> /*tenant*/) override {}
  vision::EncoderStats Stats() const override { return {}; }

  absl::StatusOr<std::shared_ptr<const engine::Variant>> Current(
      std::string_view /*adapter*/) const override {
    return variant_;
  }
  engine::WeightsStatus Status() const override { return {}; }
  absl::Status LoadAdapter(const std::string&, const std::filesystem::path&, bool) override {
    return Fixed();
  }
  absl::Status UnloadAdapter(const std::string&) override { return Fixed(); }
  absl::Status Replace(const std::filesystem::path&, std::string,
                       const std::function<void()>&) override {
    return Fixed();
  }
  absl::Status Sleep(int) override { return Fixed(); }
  absl::Status Wake(bool, bool) override { return Fixed(); }

 private:
  static absl::Status Fixed() { return Unsupported("these weights never change"); }

  const std::shared_ptr<const engine::Variant> variant_ =
      std::make_shared<engine::Variant>(engine::Variant{.pictures = this});
  mutable std::mutex mutex_;  // Guards the rest.
  bool holds_ = false;
  std::deque<vision::EncodeRequest> held_;
};

}  // namespace sardine
