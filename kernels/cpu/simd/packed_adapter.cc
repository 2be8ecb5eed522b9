#include "kernels/cpu/simd/packed_adapter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "base/status.h"
#include "kernels/cpu/integer/lookahead.h"

namespace sardine::kernels::cpu {
namespace {

// A site's arrays, each of which starts on a cache line.
struct SitePlaces {
  int64_t scales = 0;
  int64_t down = 0;
  std::vector<int64_t> ups;  // By packed term.
};

// Leaves out the addresses.
PackedSite ShapeOfSite(const AdapterSource::Site& source, int lanes, DType dtype) {
  PackedSite site = {.inputs = source.inputs,
                     .outputs = source.gated ? source.rows / 2 : source.rows,
                     .lanes = lanes,
                     .dtype = dtype};
  for (const AdapterSource::Term& term : source.terms) {
    const Range rows = {term.first_row, term.first_row + term.rows};
    for (const int half : {0, 1}) {
      const Range outputs = rows.From(half * site.outputs).Intersect({0, site.outputs});
      if (outputs.empty()) continue;
      site.terms.push_back({half, outputs, {site.ranks, site.ranks + term.rank}});
    }
    site.ranks += term.rank;
  }
  return site;
}

int VectorsOf(const PackedTerm& term, int lanes) {
  return CeilDiv(term.outputs.end, lanes) - term.outputs.begin / lanes;
}

SitePlaces PlaceSite(const PackedSite& site, int64_t& end) {
  const auto take = [&](int64_t bytes) {
    return std::exchange(end, end + RoundUp(bytes, int64_t{kCacheLine}));
  };
  // An up matrix follows the down matrix, so its last vector can be read.
  SitePlaces places = {take(int64_t{site.panels()} * site.lanes * int64_t{sizeof(float)}),
                       take(site.DownBytes())};
  for (const PackedTerm& term : site.terms) {
    places.ups.push_back(take(VectorsOf(term, site.lanes) * site.VectorBytes(term)));
  }
  return places;
}

// The power of two that takes `largest` to between 2^13 and 2^14. The product of two is normal.
float ScaleForF16(float largest) {
  const float power = std::bit_cast<float>(std::bit_cast<uint32_t>(largest) & 0x7F800000);
  return std::clamp(power * 0x1p-13F, 0x1p-60F, 0x1p60F);
}

// Fills in the arrays of a site, in `block`.
class SitePacker {
 public:
  SitePacker(const PackedSite& site, const SitePlaces& places, std::byte* block)
      : site_(site), places_(places), block_(block) {}

  void Pack(const AdapterSource::Site& source) {
    for (const AdapterSource::Term& term : source.terms) AddRanks(term);
    std::ranges::transform(down_scales_, up_scales_,
                           reinterpret_cast<float*>(block_ + places_.scales), std::multiplies<>());
    for (int panel = 0; panel < site_.panels(); ++panel) PackDown(panel);
    for (size_t i = 0; i < site_.terms.size(); ++i) {
      PackUp(site_.terms[i], *terms_[site_.terms[i].ranks.begin], block_ + places_.ups[i]);
    }
  }

 private:
  void AddRanks(const AdapterSource::Term& term) {
    const bool scaled = site_.dtype == DType::kF16;
    std::vector<float> largest_up(term.rank);
    for (int64_t row = 0; row < term.rows; ++row) {
      for (int j = 0; j < term.rank; ++j) {
        largest_up[j] = std::max(largest_up[j], std::abs(term.up[row * term.rank + j]));
      }
    }
    for (int64_t j = 0; j < term.rank; ++j) {
      const std::span<const float> row(&term.down[j * site_.inputs], site_.inputs);
      float largest = 0;
      for (const float x : row) largest = std::max(largest, std::abs(x));
      terms_.push_back(&term);
      down_rows_.push_back(row.data());
      down_scales_.push_back(scaled ? ScaleForF16(largest) : 1);
      up_scales_.push_back(scaled ? ScaleForF16(largest_up[j]) : 1);
    }
  }

  void PackDown(int panel) {
    const int first = panel * site_.lanes;
    const int width = std::min(site_.lanes, site_.ranks - first);
    staged_.resize(int64_t{width} * site_.inputs);
    for (int j = 0; j < width; ++j) {
      const float inverse = 1 / down_scales_[first + j];
      for (int64_t k = 0; k < site_.inputs; ++k) {
        staged_[k * width + j] = down_rows_[first + j][k] * inverse;
      }
    }
    Narrow(staged_.data(), std::ssize(staged_), site_.dtype,
           block_ + places_.down + int64_t{first} * site_.inputs * SizeOf(site_.dtype));
  }

  void PackUp(const PackedTerm& packed, const AdapterSource::Term& term, std::byte* to) {
    const int lanes = site_.lanes;
    staged_.assign(int64_t{VectorsOf(packed, lanes)} * term.rank * lanes, 0);
    for (int output = packed.outputs.begin; output < packed.outputs.end; ++output) {
      const int64_t row = packed.half * site_.outputs + output - term.first_row;
      const int64_t vector = output / lanes - packed.outputs.begin / lanes;
      float* column = &staged_[vector * term.rank * lanes + output % lanes];
      for (int64_t j = 0; j < term.rank; ++j) {
        column[j * lanes] = term.up[row * term.rank + j] / up_scales_[packed.ranks.begin + j];
      }
    }
    Narrow(staged_.data(), std::ssize(staged_), site_.dtype, to);
  }

  const PackedSite& site_;
  const SitePlaces& places_;
  std::byte* const block_;
  std::vector<const AdapterSource::Term*> terms_;  // These four are by rank.
  std::vector<const float*> down_rows_;
  std::vector<float> down_scales_;
  std::vector<float> up_scales_;
  std::vector<float> staged_;
};

}  // namespace

absl::StatusOr<PackedAdapter> PackAdapter(const AdapterSource& source, int lanes,
                                          Arena::Lease& memory, ThreadPool& pool) {
  const DType dtype = source.quantization == Quantization::kInt16 ? DType::kF16 : DType::kF32;
  PackedAdapter adapter;
  std::vector<SitePlaces> places;
  for (const AdapterSource::Site& site : source.sites) {
    adapter.sites.push_back(ShapeOfSite(site, lanes, dtype));
    places.push_back(PlaceSite(adapter.sites.back(), adapter.bytes));
  }
  ASSIGN_OR_RETURN(std::byte* const block, memory.Allocate<std::byte>(adapter.bytes));
  pool.ParallelFor(static_cast<int>(places.size()), [&](int index, int /*thread*/) {
    PackedSite& site = adapter.sites[index];
    const SitePlaces& own = places[index];
    SitePacker(site, own, block).Pack(source.sites[index]);
    site.scales = reinterpret_cast<const float*>(block + own.scales);
    site.down = block + own.down;
    for (size_t i = 0; i < site.terms.size(); ++i) site.terms[i].up = block + own.ups[i];
  });
  return adapter;
}

}  // namespace sardine::kernels::cpu
