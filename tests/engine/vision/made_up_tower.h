// Tiny towers with random weights, and pictures that need no decoder.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/vision/encoder.h"

namespace sardine::vision {

inline constexpr int kMadeUpHidden = 10;

// A config.json for each way that a tower can be. Patches have 2 pixels on a side, and tokens 2
// patches.
struct MadeUpFamily {
  std::string_view name;
  std::string_view config;
};
std::vector<MadeUpFamily> MadeUpFamilies();

// Of so many views, each of so many tokens. Its pixels follow from `seed`, and a negative one
// cannot be decoded.
Picture MadeUpPicture(int token_rows, int token_columns, int seed, int views = 1);
// Has a pixel whose level is not finite.
Picture PoisonedPicture();

class MadeUpProcessor final : public Processor {
 public:
  explicit MadeUpProcessor(int32_t most_tokens);

  const std::string& placeholder() const override { return placeholder_; }
  int32_t token() const override { return 0; }
  const PatchFormat& format() const override { return format_; }
  int32_t MostPatches() const override { return 4 * most_tokens_; }
  int32_t MostViewTokens() const override { return most_tokens_; }
  std::string Settings() const override { return ""; }
  absl::StatusOr<Layout> LayOut(image::Size size) const override;
  absl::StatusOr<std::vector<image::Rgb>> Cut(std::string_view file) const override;

  int cuts() const { return cuts_; }
  std::function<void()> on_cut;

 private:
  int32_t most_tokens_;
  std::string placeholder_;
  PatchFormat format_;
  mutable std::atomic<int> cuts_ = 0;
};

// Has every tensor, with values that follow from its name.
std::unique_ptr<model::Tensors> MadeUpTensors(DType dtype = DType::kF32);

using Insets = absl::StatusOr<std::vector<kernels::Inset>>;

std::future<Insets> Send(Encoder& encoder, EncodeRequest request);
// The vectors of all, one after the other.
std::vector<float> VectorsOf(std::span<const kernels::Inset> insets);

}  // namespace sardine::vision
