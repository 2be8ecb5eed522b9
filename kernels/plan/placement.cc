#include "kernels/plan/placement.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/plan/plan.h"

namespace sardine::kernels::plan {
namespace {

absl::StatusOr<int32_t> RowsOf(const char* name, const Shape& shape) {
  const int64_t rows = ElementsOf(std::span(shape).first(shape.size() - 2));
  if (rows <= kMaxLength) return static_cast<int32_t>(rows);
  return Invalid(name, " has ", rows, " rows, which overflows: the limit is ", kMaxLength);
}

absl::Status PlaceQueries(const Layout& layout, const Shape& q, Placement& placement) {
  const std::vector<int32_t>& offsets = layout.cu_seqlens_q;
  const int64_t batch = q.size() == 3 ? 1 : q.front();
  const int64_t count = offsets.empty() ? batch : std::ssize(offsets) - 1;
  if (count > kMaxSequences) {
    return Invalid(offsets.empty() ? "q" : "cu_seqlens_q", " has ", count,
                   " sequences, and the limit is ", kMaxSequences);
  }
  if (!offsets.empty())
    RETURN_IF_ERROR(CheckOffsets("cu_seqlens_q", offsets, placement.query_rows));
  placement.sequences.resize(count);
  for (int32_t b = 0; b < count; ++b) {
    SequenceRows& sequence = placement.sequences[b];
    sequence.queries = offsets.empty() ? placement.query_rows / count : offsets[b + 1] - offsets[b];
    sequence.first_query = offsets.empty() ? b * sequence.queries : offsets[b];
  }
  return absl::OkStatus();
}

absl::Status CheckCount(const char* name, const std::vector<int32_t>& values, int32_t sequences,
                        int32_t extra = 0) {
  if (values.empty() || std::ssize(values) == sequences + extra) return absl::OkStatus();
  return Invalid(name, " has ", values.size(), " entries, and q's ", sequences, " sequences need ",
                 sequences + extra);
}

// The three below give each sequence its first key, and as `keys` all that there is room for.

absl::Status PlaceByStarts(const Layout& layout, Placement& placement) {
  const bool paged = layout.page_size != 0 || !layout.page_table.empty();
  const char* name = paged ? "page_table" : "key_starts";
  if (!layout.cu_seqlens_k.empty()) return Invalid(name, " and cu_seqlens_k cannot both be set");
  if (placement.sequences.empty()) return absl::OkStatus();
  if (layout.key_lengths.empty()) return Invalid(name, " needs key_lengths");
  int64_t room = placement.key_rows;
  if (paged) {
    if (layout.page_size <= 0) return Invalid("page_size must be above 0, not ", layout.page_size);
    if (layout.page_table.size() % placement.count() != 0) {
      return Invalid("page_table has ", layout.page_table.size(), " entries, which ",
                     placement.count(), " sequences cannot share equally");
    }
    placement.page_table = layout.page_table;
    placement.page_size = layout.page_size;
    const int64_t width = std::ssize(layout.page_table) / placement.count();
    room = std::min<int64_t>(width * layout.page_size, kMaxLength);
  }
  for (int32_t b = 0; b < placement.count(); ++b) {
    const int32_t start = layout.key_starts.empty() ? 0 : layout.key_starts[b];
    if (start < 0 || start > room) {
      return Invalid("key_starts[", b, "] must be from 0 to ", room, ", not ", start);
    }
    placement.sequences[b].first_key = start;
    placement.sequences[b].keys = static_cast<int32_t>(room - start);
  }
  return absl::OkStatus();
}

absl::Status PlacePacked(const std::vector<int32_t>& offsets, Placement& placement) {
  RETURN_IF_ERROR(CheckOffsets("cu_seqlens_k", offsets, placement.key_rows));
  for (int32_t b = 0; b < placement.count(); ++b) {
    placement.sequences[b].first_key = offsets[b];
    placement.sequences[b].keys = offsets[b + 1] - offsets[b];
  }
  return absl::OkStatus();
}

absl::Status PlacePadded(const Shape& k, Placement& placement) {
  const int32_t count = placement.count();
  if (k.size() > 3 ? k.front() != count : count > 0 && placement.key_rows % count != 0) {
    return Invalid("k has the shape ", ShapeText(k),
                   ", which is not one equal slot for each of q's ", count, " sequences");
  }
  placement.key_slot = count == 0 ? 0 : placement.key_rows / count;
  for (int32_t b = 0; b < count; ++b) {
    placement.sequences[b].first_key = b * placement.key_slot;
    placement.sequences[b].keys = placement.key_slot;
  }
  return absl::OkStatus();
}

absl::Status PlaceKeys(const Layout& layout, const Shape& k, Placement& placement) {
  RETURN_IF_ERROR(CheckCount("cu_seqlens_k", layout.cu_seqlens_k, placement.count(), 1));
  RETURN_IF_ERROR(CheckCount("key_starts", layout.key_starts, placement.count()));
  RETURN_IF_ERROR(CheckCount("key_lengths", layout.key_lengths, placement.count()));
  if (layout.page_size != 0 || !layout.page_table.empty() || !layout.key_starts.empty()) {
    return PlaceByStarts(layout, placement);
  }
  if (!layout.cu_seqlens_k.empty()) return PlacePacked(layout.cu_seqlens_k, placement);
  if (!layout.key_lengths.empty() || layout.cu_seqlens_q.empty()) return PlacePadded(k, placement);
  if (placement.key_rows != placement.query_rows) {
    return Invalid("k has ", placement.key_rows, " rows and q has ", placement.query_rows,
                   ", so cu_seqlens_k or key_lengths must say where the keys are");
  }
  return PlacePacked(layout.cu_seqlens_q, placement);
}

absl::Status CheckPages(const Placement& placement, int32_t b) {
  const SequenceRows& sequence = placement.sequences[b];
  const int64_t first = b * (std::ssize(placement.page_table) / placement.count());
  const int32_t pages = placement.key_rows / placement.page_size;
  const Range used =
      TilesCovering({sequence.first_key, sequence.first_key + sequence.keys}, placement.page_size);
  for (int32_t i = used.begin; i < used.end; ++i) {
    const int32_t page = placement.page_table[first + i];
    if (page >= 0 && page < pages) continue;
    return Invalid("page_table[", b, "][", i, "] is ", page, ", and k has ", pages, " pages of ",
                   placement.page_size);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Placement> Place(const Layout& layout, const Shape& q, const Shape& k) {
  Placement placement;
  ASSIGN_OR_RETURN(placement.query_rows, RowsOf("q", q));
  ASSIGN_OR_RETURN(placement.key_rows, RowsOf("k", k));
  RETURN_IF_ERROR(PlaceQueries(layout, q, placement));
  RETURN_IF_ERROR(PlaceKeys(layout, k, placement));
  for (int32_t b = 0; b < placement.count(); ++b) {
    SequenceRows& sequence = placement.sequences[b];
    if (!layout.key_lengths.empty()) {
      const int32_t length = layout.key_lengths[b];
      if (length < 0 || length > sequence.keys) {
        return Invalid("key_lengths[", b, "] is ", length, ", and the sequence has room for 0 to ",
                       sequence.keys, " keys");
      }
      sequence.keys = length;
    }
    if (placement.page_size > 0) RETURN_IF_ERROR(CheckPages(placement, b));
    placement.longest_queries = std::max(placement.longest_queries, sequence.queries);
    placement.longest_keys = std::max(placement.longest_keys, sequence.keys);
  }
  return placement;
}

}  // namespace sardine::kernels::plan
