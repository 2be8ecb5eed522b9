// Following EncodeOptions::plain through the stages of a tokenizer.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/text/encoding.h"
#include "engine/text/normalizer.h"

namespace sardine::text {

// The ranges that are not empty. They must be sorted, disjoint and between characters of `text`.
absl::StatusOr<std::vector<ByteRange>> CheckRanges(std::span<const ByteRange> ranges,
                                                   std::string_view text);

// The ranges that share a byte with `window`.
std::span<const ByteRange> Overlapping(std::span<const ByteRange> ranges, ByteRange window);

// What `window` holds of the ranges, counted from its start.
std::vector<ByteRange> ClipRanges(std::span<const ByteRange> ranges, ByteRange window);

// Where ranges of `text` lie in its normalized form, which has `normalized_size` bytes.
absl::StatusOr<std::vector<ByteRange>> NormalizeRanges(std::span<const ByteRange> ranges,
                                                       std::string_view text,
                                                       const Normalizer& normalizer,
                                                       size_t normalized_size);

}  // namespace sardine::text
