#include "engine/image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <optional>
#include <span>

#include "base/status.h"

namespace sardine::image {
namespace {

// sin(pi x) / (pi x), for x >= 0. The C library's last bit varies, and PortableSinCos has floats.
double Sinc(double x) {
  if (x == 0) return 1;
  const double whole = std::floor(x + 0.5);
  const double angle = (x - whole) * std::numbers::pi;
  double series = 1;  // Taylor's. Within a quarter turn, the first term left out is under 1e-20.
  for (int n = 22; n > 0; n -= 2) series = 1 - series * (angle * angle / (n * (n + 1)));
  const double sine = static_cast<int>(whole) % 2 == 0 ? angle * series : -angle * series;
  return sine / (x * std::numbers::pi);
}

int Radius(Filter filter) {
  return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
}

double Response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= Radius(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return Sinc(x) * Sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

// How the pixels along one axis are made from a run of those before.
class Taps {
 public:
  Taps(int32_t from, int32_t to, Filter filter) {
    const double scale = static_cast<double>(from) / to;
    const double reach = Radius(filter) * std::max(scale, 1.0);
    const double shrink = 1 / std::max(scale, 1.0);
    most_ = 2 * static_cast<int32_t>(std::ceil(reach)) + 1;
    std::vector<double> exact(int64_t{to} * most_);
    for (int64_t i = 0; i < to; ++i) {
      const double center = scale * (i + 0.5);
      const int32_t first = std::max(static_cast<int32_t>(std::trunc(center - reach + 0.5)), 0);
      const int32_t end = std::min(static_cast<int32_t>(std::trunc(center + reach + 0.5)), from);
      const std::span weights(&exact[i * most_], std::min(end - first, most_));
      double total = 0;
      for (int32_t j = 0; j < weights.size(); ++j) {
        total += weights[j] = Response(filter, (j + first - center + 0.5) * shrink);
      }
      for (double& weight : weights) weight /= total;
      runs_.push_back({first, static_cast<int32_t>(weights.size())});
    }
    Round(exact);
  }

  int32_t most() const { return most_; }
  int32_t first(int64_t i) const { return runs_[i].first; }
  std::span<const int16_t> weights(int64_t i) const {
    return {&weights_[i * most_], static_cast<size_t>(runs_[i].count)};
  }
  int bits() const { return bits_; }  // After the weights' binary point.

 private:
  struct Run {
    int32_t first;
    int32_t count;
  };

  // With as many bits as the largest weight leaves, and as a sum of bytes has room for.
  void Round(const std::vector<double>& exact) {
    const double largest = std::ranges::max(exact);
    while (bits_ < 22 && 0.5 + largest * (2 << bits_) < 1 << 15) ++bits_;
    weights_.reserve(exact.size());
    for (const double weight : exact) {
      const double scaled = weight * (1 << bits_);
      weights_.push_back(static_cast<int16_t>(scaled + std::copysign(0.5, scaled)));
    }
  }

  int32_t most_ = 0;
  int bits_ = 0;
  std::vector<Run> runs_;
  std::vector<int16_t> weights_;  // [to][most_]
};

// Both passes blend 16 pixels at once: neighbours in a row going down, and in a column going
// across. Loops of a fixed length are ones that the compiler makes into vector code.
constexpr int kStrip = 16;
constexpr int kBlock = 3 * kStrip;
using Block = std::array<uint8_t, kBlock>;

// `source(j)` gives the bytes that weight j is for.
template <int kBytes, typename Source>
std::array<uint8_t, kBytes> Blend(std::span<const int16_t> weights, int bits, Source source) {
  std::array<int32_t, kBytes> sums;
  sums.fill(1 << (bits - 1));
  for (size_t j = 0; j < weights.size(); ++j) {
    const uint8_t* bytes = source(j);
    const int16_t weight = weights[j];
    for (int i = 0; i < kBytes; ++i) sums[i] += static_cast<int16_t>(bytes[i]) * weight;
  }
  std::array<uint8_t, kBytes> blended;
  for (int i = 0; i < kBytes; ++i) {
    blended[i] = std::clamp<int16_t>(static_cast<int16_t>(sums[i] >> bits), 0, 255);
  }
  return blended;
}

// A picture's rows at a new width. They are made a strip at a time, and the last few are kept.
class WidenedRows {
 public:
  WidenedRows(const Rgb& picture, int32_t width, Filter filter, int32_t kept)
      : picture_(picture), width_(width), kept_(std::min(kept + kStrip, picture.size.height)) {
    if (width == picture.size.width) return;
    taps_.emplace(picture.size.width, width, filter);
    columns_.resize(picture.size.width);
    ring_.resize(3 * width_ * kept_);
  }

  // No row is asked for once one that is `kept` rows below it has been.
  const uint8_t* Row(int64_t y) {
    if (!taps_) return &picture_.bytes[3 * width_ * y];
    const Taps& taps = *taps_;
    while (made_ <= y) MakeStrip(taps);
    return Place(y);
  }

 private:
  uint8_t* Place(int64_t y) { return &ring_[3 * width_ * (y % kept_)]; }

  void MakeStrip(const Taps& taps) {
    const int64_t rows = std::min<int64_t>(kStrip, picture_.size.height - made_);
    const int64_t old_width = picture_.size.width;
    const uint8_t* top = &picture_.bytes[3 * old_width * made_];
    Block* columns = columns_.data();
    for (int64_t x = 0; x < old_width; ++x) {
      for (int64_t y = 0; y < rows; ++y) {
        std::memcpy(&columns[x][3 * y], top + 3 * (y * old_width + x), 3);
      }
    }
    std::array<uint8_t*, kStrip> places{};
    for (int64_t y = 0; y < rows; ++y) places[y] = Place(made_ + y);
    for (int64_t x = 0; x < width_; ++x) {
      const Block* first = columns + taps.first(x);
      const Block column =
          Blend<kBlock>(taps.weights(x), taps.bits(), [&](size_t j) { return first[j].data(); });
      for (int64_t y = 0; y < rows; ++y) std::memcpy(places[y] + 3 * x, &column[3 * y], 3);
    }
    made_ += rows;
  }

  const Rgb& picture_;
  const int64_t width_;
  const int64_t kept_;
  std::optional<Taps> taps_;  // Unless the width stays.
  std::vector<Block> columns_;
  std::vector<uint8_t> ring_;
  int64_t made_ = 0;
};

void BlendRows(const uint8_t* const* rows, std::span<const int16_t> weights, int bits,
               std::span<uint8_t> out) {
  size_t at = 0;
  const auto source = [&](size_t j) { return rows[j] + at; };
  for (; at + kBlock <= out.size(); at += kBlock) {
    std::memcpy(&out[at], Blend<kBlock>(weights, bits, source).data(), kBlock);
  }
  for (; at < out.size(); at += 3) std::memcpy(&out[at], Blend<3>(weights, bits, source).data(), 3);
}

}  // namespace

Rgb Resize(const Rgb& picture, Size size, Filter filter) {
  SARDINE_CHECK(picture.size.pixels() > 0 && size.width > 0 && size.height > 0);
  const size_t row_bytes = 3 * int64_t{size.width};
  Rgb resized{size, std::vector<uint8_t>(3 * size.pixels())};
  if (size.height == picture.size.height) {
    WidenedRows rows(picture, size.width, filter, 1);
    for (int64_t y = 0; y < size.height; ++y) {
      std::memcpy(&resized.bytes[y * row_bytes], rows.Row(y), row_bytes);
    }
    return resized;
  }
  const Taps taps(picture.size.height, size.height, filter);
  WidenedRows rows(picture, size.width, filter, taps.most());
  std::vector<const uint8_t*> sources(taps.most());
  for (int64_t y = 0; y < size.height; ++y) {
    const std::span<const int16_t> weights = taps.weights(y);
    for (size_t j = 0; j < weights.size(); ++j) sources[j] = rows.Row(taps.first(y) + j);
    BlendRows(sources.data(), weights, taps.bits(), {&resized.bytes[y * row_bytes], row_bytes});
  }
  return resized;
}

Rgb Crop(const Rgb& picture, int32_t left, int32_t top, Size size) {
  SARDINE_CHECK(left + size.width <= picture.size.width &&
                top + size.height <= picture.size.height);
  Rgb part{size, {}};
  part.bytes.reserve(3 * size.pixels());
  for (int64_t y = top; y < top + size.height; ++y) {
    const uint8_t* row = &picture.bytes[3 * (y * picture.size.width + left)];
    part.bytes.insert(part.bytes.end(), row, row + 3 * size.width);
  }
  return part;
}

}  // namespace sardine::image
