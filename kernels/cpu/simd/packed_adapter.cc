#include "kernels/cpu/simd/packed_adapter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <utility>

#include "base/status.h"
#include "kernels/cpu/integer/lookahead.h"

namespace sardine::kernels::cpu {
namespace {

// Leaves out the addresses.
PackedSite ShapeOfSite(const AdapterSource::Site& source, int lanes, bool in_int16) {
  PackedSite site = {.inputs = source.inputs,
                     .outputs = source.gated ? source.rows / 2 : source.rows,
                     .lanes = lanes,
                     .in_int16 = in_int16};
  for (const AdapterSource::Term& term : source.terms) {
    const Range rows = {term.first_row, term.first_row + term.rows};
    const Range ranks = {site.ranks, site.ranks + term.rank};
    for (const int half : {0, 1}) {
      const Range outputs = rows.From(half * site.outputs).Intersect({0, site.outputs});
      if (outputs.empty()) continue;
      site.terms.push_back({half, outputs, ranks, static_cast<int>(site.low_blocks.size())});
    }
    for (int first = ranks.begin; in_int16 && first < ranks.end; first += kInt16Block) {
      site.low_blocks.push_back(ranks.Intersect({first, first + kInt16Block}));
    }
    site.ranks = ranks.end;
  }
  return site;
}

// Where the down matrix starts, and then each up matrix. So something follows the first.
std::vector<int64_t> PlaceSite(const PackedSite& site, int64_t& end) {
  const auto take = [&](int64_t bytes) {
    return std::exchange(end, end + RoundUp(bytes, kCacheLine));
  };
  std::vector<int64_t> places = {take(site.DownBytes())};
  for (const PackedTerm& term : site.terms) {
    const int vectors = CeilDiv(term.outputs.end, site.lanes) - term.outputs.begin / site.lanes;
    places.push_back(take(vectors * site.VectorBytes(term)));
  }
  return places;
}

// Element i of `words`, which have four bytes each, goes to word i * stride of `to`.
void ScatterWords(const void* words, int count, int64_t stride, std::byte* to) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + 4 * i * stride, static_cast<const std::byte*>(words) + 4 * i, 4);
  }
}

// Fills in one term's part of a site.
class TermPacker {
 public:
  TermPacker(const PackedSite& site, const AdapterSource::Term& term, RoundInt16Row round)
      : site_(site), term_(term), round_(round), powers_(term.rank), row_(term.rank) {
    if (!site.in_int16) return;
    std::ranges::copy(term.largest, powers_.begin());
    for (int64_t row = 0; row < term.rows; ++row) {
      for (int j = 0; j < term.rank; ++j) {
        powers_[j] = std::max(powers_[j], std::abs(term.up[row * term.rank + j]));
      }
    }
    for (float& power : powers_) {
      const auto floor = std::bit_cast<float>(std::bit_cast<uint32_t>(power) & 0x7F800000);
      power = std::clamp(floor, 0x1p-60F, 0x1p60F);
    }
  }

  void PackDown(int first_rank, std::byte* to) {
    const int lanes = site_.lanes;
    for (int j = 0; j < term_.rank; ++j) {
      const int64_t panel = (first_rank + j) / lanes;
      const int64_t lane = (first_rank + j) % lanes;
      const int64_t width = std::min<int64_t>(lanes, site_.ranks - panel * lanes);
      const std::span<const float> row(&term_.down[int64_t{j} * site_.inputs], site_.inputs);
      std::byte* column = to + site_.DownAt(panel * lanes) + 4 * lane;
      if (!site_.in_int16) {
        ScatterWords(row.data(), site_.inputs, width, column);
        continue;
      }
      Round(row);
      for (float& scale : scales_) scale *= powers_[j];
      ScatterWords(values_.data(), CeilDiv(site_.inputs, 2), width, column);
      ScatterWords(scales_.data(), site_.blocks(), lanes,
                   to + 4 * (panel * site_.blocks() * lanes + lane));
    }
  }

  void PackUp(const PackedTerm& packed, std::byte* to) {
    const int lanes = site_.lanes;
    for (int output = packed.outputs.begin; output < packed.outputs.end; ++output) {
      const int64_t row = packed.half * site_.outputs + output - term_.first_row;
      const float* weights = &term_.up[row * term_.rank];
      const int64_t lane = output % lanes;
      std::byte* at =
          to + (output / lanes - packed.outputs.begin / lanes) * site_.VectorBytes(packed);
      if (!site_.in_int16) {
        ScatterWords(weights, term_.rank, lanes, at + 4 * lane);
        continue;
      }
      std::transform(weights, weights + term_.rank, powers_.begin(), row_.begin(),
                     std::divides<>());
      Round(row_);
      for (int first = 0; first < term_.rank; first += kInt16Block) {
        const int pairs = CeilDiv(std::min(kInt16Block, term_.rank - first), 2);
        ScatterWords(&values_[first], pairs, lanes, at + 4 * lane);
        at += int64_t{4} * pairs * lanes;
        Narrow(&scales_[first / kInt16Block], 1, DType::kBf16, at + 2 * lane);
        at += int64_t{2} * lanes;
      }
    }
  }

 private:
  void Round(std::span<const float> row) {
    scales_.resize(CeilDiv(row.size(), kInt16Block));
    values_.resize(scales_.size() * kInt16Block);
    round_(DType::kF32, std::as_bytes(row).data(), static_cast<int>(row.size()), values_.data(),
           scales_.data());
  }

  const PackedSite& site_;
  const AdapterSource::Term& term_;
  const RoundInt16Row round_;
  std::vector<float> powers_;  // By rank.
  std::vector<float> row_;
  std::vector<int16_t> values_;  // These two are of the row that was rounded last.
  std::vector<float> scales_;
};

void PackSite(const AdapterSource::Site& source, std::span<const int64_t> places,
              RoundInt16Row round, std::byte* block, PackedSite& site) {
  site.down = block + places[0];
  size_t next = 0;
  for (const AdapterSource::Term& term : source.terms) {
    TermPacker packer(site, term, round);
    const Range ranks = site.terms[next].ranks;
    packer.PackDown(ranks.begin, block + places[0]);
    for (; next < site.terms.size() && site.terms[next].ranks == ranks; ++next) {
      packer.PackUp(site.terms[next], block + places[next + 1]);
      site.terms[next].up = block + places[next + 1];
    }
  }
}

}  // namespace

absl::StatusOr<PackedAdapter> PackAdapter(const AdapterSource& source, int lanes,
                                          RoundInt16Row round, Arena::Lease& memory,
                                          ThreadPool& pool) {
  PackedAdapter adapter;
  std::vector<std::vector<int64_t>> places;
  for (const AdapterSource::Site& site : source.sites) {
    adapter.sites.push_back(ShapeOfSite(site, lanes, source.quantization == Quantization::kInt16));
    places.push_back(PlaceSite(adapter.sites.back(), adapter.bytes));
  }
  ASSIGN_OR_RETURN(std::byte* const block, memory.Allocate<std::byte>(adapter.bytes));
  pool.ParallelFor(static_cast<int>(places.size()), [&](int site, int /*thread*/) {
    PackSite(source.sites[site], places[site], round, block, adapter.sites[site]);
  });
  return adapter;
}

}  // namespace sardine::kernels::cpu
