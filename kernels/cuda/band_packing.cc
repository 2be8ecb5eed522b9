#include "kernels/cuda/band_packing.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <future>

#include "base/status.h"
#include "base/thread_pool.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int64_t kLeastBytesForAThread = 64 << 10;
constexpr int64_t kMostPackingThreads = 16;

// One plane of all the groups of one row of a band.
template <int Width, bool Table>
void PlacePlane(const BandShape& shape, const uint8_t* codes, int row, std::byte* band) {
  const int below = BitsBelowPlane(shape.coding.bits, Width);
  std::array<CodePlace, kQuantizedGroup> places;
  for (int input = 0; input < kQuantizedGroup; ++input) {
    places[input] = PlaceOf(Width, Table, row, input);
  }
  for (int group = 0; group < shape.groups; ++group) {
    auto* plane = reinterpret_cast<uint16_t*>(band + shape.GroupAt(group) +
                                              PlaneAt(shape.coding.bits, Width));
    for (const CodePlace place : places) {
      plane[place.half_word] |= (*codes++ >> below & ((1 << Width) - 1)) << place.shift;
    }
  }
}

void PlaceRow(const BandShape& shape, const CodedRow& from, int row, std::byte* band) {
  const Coding& coding = shape.coding;
  const auto fours = coding.is_table() ? PlacePlane<4, true> : PlacePlane<4, false>;
  if ((coding.bits & 8) != 0) PlacePlane<8, false>(shape, from.codes, row, band);
  if ((coding.bits & 4) != 0) fours(shape, from.codes, row, band);
  if ((coding.bits & 2) != 0) PlacePlane<2, false>(shape, from.codes, row, band);
  if ((coding.bits & 1) != 0) PlacePlane<1, false>(shape, from.codes, row, band);
  for (int group = 0; coding.has_subscales() && group < shape.groups; ++group) {
    std::memcpy(band + shape.GroupAt(group) + shape.SubscalesAt(row), from.subscales + group, 2);
  }
  const int64_t size = SizeOf(coding.scale_type);
  for (int block = 0; block < coding.Spans(shape.groups) * coding.SpanBlocks(); ++block) {
    std::byte* span = band + shape.SpanAt(block / coding.SpanBlocks());
    const int half = block % coding.SpanBlocks();
    std::memcpy(span + shape.ScaleAt(row, half), from.scales + block * size, size);
    if (!coding.has_offsets()) continue;
    std::memcpy(span + shape.OffsetAt(row, half), from.offsets + block * size, size);
  }
}

absl::Status PackShare(const CodedSource& source, const BandShape& shape, int outputs, int parts,
                       Range bands, std::byte* to) {
  const CodedRows rows(shape.coding, shape.groups * kQuantizedGroup, kBandRows / parts);
  for (int band = bands.begin; band < bands.end; ++band, to += shape.Bytes()) {
    const int first = band * kBandRows / parts;
    const int count = std::min(kBandRows / parts, outputs - first);
    for (int part = 0; part < parts; ++part) {
      RETURN_IF_ERROR(source.read(part * outputs + first, rows.First(count)));
      for (int i = 0; i < count; ++i) PlaceRow(shape, rows[i], i * parts + part, to);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PackBands(const CodedSource& source, const BandShape& shape, int outputs, bool gated,
                       Range bands, std::span<std::byte> to) {
  const int64_t threads =
      std::max<int64_t>(1, std::min<int64_t>({AllowedCores(), kMostPackingThreads,
                                              BytesIn(to) / kLeastBytesForAThread}));
  const auto each = static_cast<int>(CeilDiv<int64_t>(bands.size(), threads));
  std::vector<std::future<absl::Status>> shares;
  for (int first = bands.begin; first < bands.end; first += each) {
    // A share that can have no thread is deferred, and run by the wait below.
    shares.push_back(std::async(std::launch::async | std::launch::deferred, PackShare,
                                std::cref(source), shape, outputs, gated ? 2 : 1,
                                bands.Intersect({first, first + each}),
                                &to[shape.Bytes() * (first - bands.begin)]));
  }
  absl::Status status;
  for (std::future<absl::Status>& share : shares) status.Update(share.get());
  return status;
}

}  // namespace sardine::kernels::gpu
