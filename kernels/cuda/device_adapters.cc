#include "kernels/cuda/device_adapters.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

// Lays an adapter out on the host.
class AdapterPacker {
 public:
  AdapterPacker(const AdapterSource& source, DType dtype) : dtype_(dtype) {
    Append(std::ssize(source.sites) * int64_t{sizeof(LowRankSite)});
    for (const AdapterSource::Site& site : source.sites) {
      const LowRankSite packed = {Append(std::ssize(site.terms) * int64_t{sizeof(LowRankTerm)}),
                                  static_cast<int32_t>(site.terms.size())};
      Put(0, std::ssize(adapter_.sites), packed);
      int bands = 0;
      for (int i = 0; i < packed.count; ++i) {
        const LowRankTerm term = AddTerm(site.terms[i], site.inputs, bands);
        Put(packed.terms, i, term);
        bands = term.bands.end;
      }
      adapter_.sites.push_back({site.inputs, site.rows, bands});
      adapter_.most_bands = std::max(adapter_.most_bands, bands);
    }
    adapter_.bytes = std::ssize(bytes_);
  }

  const DeviceAdapter& adapter() const { return adapter_; }
  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  static constexpr int64_t kAlignment = 128;  // A line of the device's cache.

  // Gives the offset of so many zeros.
  int64_t Append(int64_t bytes) {
    const int64_t offset = std::ssize(bytes_);
    bytes_.resize(offset + RoundUp(bytes, kAlignment));
    return offset;
  }

  template <typename T>
  void Put(int64_t array, int64_t index, const T& value) {
    std::memcpy(&bytes_[array + index * sizeof(T)], &value, sizeof(T));
  }

  int64_t AddRows(std::span<const float> values, int64_t rows, int columns, int pitch) {
    SARDINE_CHECK(std::ssize(values) == rows * columns);
    const int64_t pitch_bytes = int64_t{pitch} * SizeOf(dtype_);
    const int64_t offset = Append(rows * pitch_bytes);
    for (int64_t row = 0; row < rows; ++row) {
      Narrow(&values[row * columns], columns, dtype_, &bytes_[offset + row * pitch_bytes]);
    }
    return offset;
  }

  LowRankTerm AddTerm(const AdapterSource::Term& source, int inputs, int first_band) {
    SARDINE_CHECK(source.rank > 0);
    LowRankTerm term = {.rows = {source.first_row, source.first_row + source.rows},
                        .bands = {first_band, first_band + CeilDiv(source.rank, kLowRankBand)},
                        .rank = source.rank};
    term.down = AddRows(source.down, source.rank, inputs, PitchOf(inputs));
    term.up = AddRows(source.up, source.rows, source.rank, term.UpPitch());
    return term;
  }

  const DType dtype_;
  DeviceAdapter adapter_;
  std::vector<std::byte> bytes_;
};

}  // namespace

// Its memory is no Lease, since no graph has its address.
absl::StatusOr<Owned<Adapter>> LoadDeviceAdapter(const AdapterSource& source, DType dtype,
                                                 Context& context, Transfer& transfer) {
  const AdapterPacker packer(source, dtype);
  DeviceAdapter adapter = packer.adapter();
  ASSIGN_OR_RETURN(Memory memory, context.Allocate(Place::kDevice, adapter.bytes));
  RETURN_IF_ERROR(transfer.SendBytes(packer.bytes(), memory.get()));
  adapter.data = memory.get();
  return Owned<Adapter>(std::move(adapter), std::move(memory));
}

void StepAdapters::Begin(const Batch& batch, StepRunner& step) {
  adapters_.clear();
  std::vector<std::vector<int32_t>> rows_of;  // Each of the adapters.
  for (int i = 0; i < batch.sequences(); ++i) {
    const auto* adapter = static_cast<const DeviceAdapter*>(batch.AdapterOf(i));
    if (adapter == nullptr) continue;
    const auto index = std::ranges::find(adapters_, adapter) - adapters_.begin();
    if (index == std::ssize(adapters_)) adapters_.push_back(adapter);
    rows_of.resize(adapters_.size());
    for (int32_t row = batch.cu_seqlens[i]; row < batch.cu_seqlens[i + 1]; ++row) {
      rows_of[index].push_back(row);
    }
  }
  if (adapters_.empty()) return;

  rows_ = batch.rows();
  bands_ = 0;
  std::vector<AdapterTile> tiles;
  std::vector<int32_t> rows;
  std::vector<int32_t> places(rows_, kNoPlace);
  for (size_t i = 0; i < adapters_.size(); ++i) {
    const DeviceAdapter& adapter = *adapters_[i];
    bands_ = std::max(bands_, adapter.most_bands);
    for (size_t n = 0; n < rows_of[i].size(); ++n) {
      const auto place = static_cast<int32_t>(rows.size());
      if (n % kLowRankBand == 0) {
        tiles.push_back({adapter.data, static_cast<int32_t>(adapter.sites.size()), {place, place}});
      }
      ++tiles.back().places.end;
      rows.push_back(rows_of[i][n]);
      places[rows.back()] = place;
    }
  }
  places_ = step.StageFixed(places);
  lists_ = step.StageFixed(
      std::vector<AdapterStep>{{step.StageVarying(tiles), step.StageVarying(rows), bands_}});
}

bool StepAdapters::HaveTermsFor(const DeviceMatrix& matrix) const {
  bool any = false;
  for (const DeviceAdapter* adapter : adapters_) {
    if (matrix.site == kNoSite || matrix.site >= std::ssize(adapter->sites)) continue;
    const DeviceAdapter::Site& site = adapter->sites[matrix.site];
    if (site.bands == 0) continue;
    SARDINE_CHECK(site.inputs == matrix.inputs && site.rows == matrix.rows);
    any = true;
  }
  return any;
}

Addends StepAdapters::Record(const DeviceMatrix& matrix, const DeviceRows& in, int rows,
                             int64_t taken, int multiprocessors, StepRunner& step) const {
  if (!HaveTermsFor(matrix)) return {};
  SARDINE_CHECK(rows == rows_);
  constexpr int64_t kFloatBytes = sizeof(float);
  LowRankArgs args = {.in = in,
                      .rows = step.Count(rows_).most,
                      .site = matrix.site,
                      .step = lists_,
                      .expanded = taken,
                      .pitch = RoundUp(matrix.rows, kLowRankBand)};
  // What depends on the ranks is last, so that they move nothing.
  args.shrunk = args.expanded + kFloatBytes * args.rows * args.pitch;
  step.ReserveScratch(args.shrunk + kFloatBytes * args.rows * bands_ * kLowRankBand);
  step.Add(Shrink(args, multiprocessors));
  step.Add(Expand(args, multiprocessors));
  return {places_, args.expanded, args.pitch};
}

}  // namespace sardine::kernels::gpu
