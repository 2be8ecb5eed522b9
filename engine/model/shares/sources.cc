#include "engine/model/shares/sources.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "kernels/pieces.h"

namespace sardine::model {
namespace {

void KeepPlainColumns(kernels::Range columns, kernels::TensorSource& tensor) {
  tensor.read = [whole = tensor, columns](int64_t first, int64_t count, void* out) -> absl::Status {
    const int64_t size = SizeOf(whole.dtype);
    std::vector<std::byte> rows(count * whole.columns * size);
    RETURN_IF_ERROR(whole.read(first, count, rows.data()));
    auto* to = static_cast<std::byte*>(out);
    for (int64_t row = 0; row < count; ++row) {
      to = std::copy_n(&rows[(row * whole.columns + columns.begin) * size], columns.size() * size,
                       to);
    }
    return absl::OkStatus();
  };
}

// Blocks that a cut would cross become smaller ones, which repeat their scales.
void KeepCodedColumns(kernels::Range columns, int width, kernels::CodedSource& coded) {
  const kernels::CodedSource whole = coded;
  if (whole.coding.block < width)
    coded.coding.block = std::gcd(whole.coding.block, kColumnsTogether);
  const auto copy = [columns, stored_block = whole.coding.block, coding = coded.coding](
                        const kernels::CodedRow& from, const kernels::CodedRow& to) {
    const int codes = RoundUp(columns.size(), kernels::kQuantizedGroup);
    std::copy_n(from.codes + columns.begin, codes, to.codes);
    if (coding.has_subscales()) {
      std::copy_n(from.subscales + columns.begin / kernels::kQuantizedGroup,
                  codes / kernels::kQuantizedGroup, to.subscales);
    }
    const int64_t size = SizeOf(coding.scale_type);
    for (int64_t block = 0; block < CeilDiv(codes, coding.block); ++block) {
      const int64_t at = (columns.begin + block * coding.block) / stored_block * size;
      std::copy_n(from.scales + at, size, to.scales + block * size);
      if (coding.has_offsets()) std::copy_n(from.offsets + at, size, to.offsets + block * size);
    }
  };
  coded.read = [whole, width, copy](int64_t first,
                                    std::span<const kernels::CodedRow> out) -> absl::Status {
    const auto count = static_cast<int>(out.size());
    const kernels::CodedRows rows(whole.coding, width, count);
    RETURN_IF_ERROR(whole.read(first, rows.First(count)));
    for (int row = 0; row < count; ++row) copy(rows[row], out[row]);
    return absl::OkStatus();
  };
}

std::vector<float> LargestByRank(const kernels::AdapterSource::Term& term) {
  std::vector<float> largest(term.rank);
  for (size_t i = 0; i < term.up.size(); ++i) {
    largest[i % term.rank] = std::max(largest[i % term.rank], std::abs(term.up[i]));
  }
  return largest;
}

}  // namespace

kernels::MatrixSource ShareOfRows(kernels::MatrixSource matrix, const Share& rows) {
  if (rows.all()) return matrix;
  const kernels::TensorSource& whole = matrix.weights;
  SARDINE_CHECK(rows.whole() == whole.rows);
  std::vector<kernels::TensorSource> slices;
  for (const kernels::Range run : rows.runs()) {
    int32_t first = 0;
    for (const kernels::TensorSource& part :
         whole.parts.empty() ? std::span(&whole, 1) : whole.parts) {
      const kernels::Range own = run.From(first).Intersect({0, static_cast<int32_t>(part.rows)});
      if (!own.empty()) slices.push_back(kernels::Sliced(part, own.begin, own.size()));
      first += static_cast<int32_t>(part.rows);
    }
  }
  matrix.whole_rows = whole.rows;
  matrix.weights = kernels::Stacked(slices);
  matrix.bias = rows.Of(matrix.bias);
  return matrix;
}

kernels::MatrixSource ShareOfColumns(kernels::MatrixSource table, const Share& columns) {
  kernels::TensorSource& tensor = table.weights;
  if (columns.all() || (tensor.coded && !tensor.coded->order.empty())) return table;
  if (tensor.coded) {
    KeepCodedColumns(columns.runs().front(), columns.whole(), *tensor.coded);
  } else {
    KeepPlainColumns(columns.runs().front(), tensor);
  }
  tensor.columns = columns.size();
  return table;
}

kernels::AdapterSource::Site ShareOfTerms(kernels::AdapterSource::Site site, const Share& rows) {
  using Term = kernels::AdapterSource::Term;
  if (rows.all()) return site;
  kernels::AdapterSource::Site own = {site.inputs, 0, site.gated};
  const Term* last = nullptr;
  for (const kernels::Range run : rows.runs()) {
    for (const Term& term : site.terms) {
      const kernels::Range part = run.From(term.first_row).Intersect({0, term.rows});
      if (part.empty()) continue;
      const int first = own.rows + term.first_row + part.begin - run.begin;
      if (&term != last || own.terms.back().first_row + own.terms.back().rows != first) {
        own.terms.push_back({first, 0, term.rank, term.down, {}, LargestByRank(term)});
      }
      last = &term;
      Term& grown = own.terms.back();
      grown.rows += part.size();
      grown.up.insert(grown.up.end(), term.up.begin() + int64_t{part.begin} * term.rank,
                      term.up.begin() + int64_t{part.end} * term.rank);
    }
    own.rows += run.size();
  }
  return own;
}

}  // namespace sardine::model
