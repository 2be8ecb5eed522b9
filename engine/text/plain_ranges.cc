#include "engine/text/plain_ranges.h"

#include <algorithm>
#include <string>

#include "base/status.h"
#include "base/utf8.h"

namespace sardine::text {

absl::StatusOr<std::vector<ByteRange>> CheckRanges(std::span<const ByteRange> ranges,
                                                   std::string_view text) {
  const auto splits_char = [&](size_t at) { return at < text.size() && !StartsChar(text[at]); };
  std::vector<ByteRange> kept;
  size_t done = 0;
  for (const ByteRange& range : ranges) {
    if (range.begin < done || range.end < range.begin || range.end > text.size() ||
        splits_char(range.begin) || splits_char(range.end)) {
      return Invalid("the plain range from byte ", range.begin, " to ", range.end,
                     " is out of order, outside the text or within a character");
    }
    if (range.begin < range.end) kept.push_back(range);
    done = range.end;
  }
  return kept;
}

std::span<const ByteRange> Overlapping(std::span<const ByteRange> ranges, ByteRange window) {
  const auto first = std::ranges::upper_bound(ranges, window.begin, {}, &ByteRange::end);
  return {first, std::ranges::lower_bound(first, ranges.end(), window.end, {}, &ByteRange::begin)};
}

std::vector<ByteRange> ClipRanges(std::span<const ByteRange> ranges, ByteRange window) {
  std::vector<ByteRange> clipped;
  for (const ByteRange& range : Overlapping(ranges, window)) {
    clipped.push_back({std::max(range.begin, window.begin) - window.begin,
                       std::min(range.end, window.end) - window.begin});
  }
  return clipped;
}

// A cut moves to the length of the normalized text before it. To keep the work linear, each stretch
// is measured by what it adds to the two before it, which is all the context that a step looks at
// unless both are blank.
absl::StatusOr<std::vector<ByteRange>> NormalizeRanges(std::span<const ByteRange> ranges,
                                                       std::string_view text,
                                                       const Normalizer& normalizer,
                                                       size_t normalized_size) {
  std::vector<size_t> cuts = {0};
  for (const ByteRange& range : ranges) cuts.insert(cuts.end(), {range.begin, range.end});
  cuts.push_back(text.size());

  std::vector<size_t> moved = {0};
  int64_t length = 0;
  std::string storage;
  for (size_t i = 1; i < cuts.size(); ++i) {
    const size_t from = cuts[i < 3 ? 0 : i - 3];
    ASSIGN_OR_RETURN(const Piece context,
                     normalizer.Apply({text.substr(from, cuts[i - 1] - from)}, storage));
    length -= std::ssize(context.text);
    ASSIGN_OR_RETURN(const Piece longer,
                     normalizer.Apply({text.substr(from, cuts[i] - from)}, storage));
    length += std::ssize(longer.text);
    moved.push_back(std::max<int64_t>(length, static_cast<int64_t>(moved.back())));
  }
  if (length != static_cast<int64_t>(normalized_size)) {
    return Invalid("the tokenizer's normalizer blurs where the text's plain parts begin and end");
  }
  std::vector<ByteRange> result;
  for (size_t i = 1; i + 1 < moved.size(); i += 2) {
    if (moved[i] < moved[i + 1]) result.push_back({moved[i], moved[i + 1]});
  }
  return result;
}

}  // namespace sardine::text
